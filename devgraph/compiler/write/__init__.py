"""Writers, which print the IR as source code."""
