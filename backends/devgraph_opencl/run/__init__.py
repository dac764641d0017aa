"""Memory, queues, launches and graphs."""
