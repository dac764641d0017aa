"""A recording on a backend: loading it, patching it and running it."""
