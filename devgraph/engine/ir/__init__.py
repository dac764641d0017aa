"""A recording: blocks of checked ops, whose arguments are fixed or are cells and views."""
