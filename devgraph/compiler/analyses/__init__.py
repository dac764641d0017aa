"""Questions about trees of the IR."""
