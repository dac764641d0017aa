"""Loaded programs, memory, launches and graphs."""
