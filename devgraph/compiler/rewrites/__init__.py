"""Changes to trees of the IR that keep what a kernel does."""
