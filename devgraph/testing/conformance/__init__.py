"""The conformance suite: what every backend must do, in terms of the public API."""
