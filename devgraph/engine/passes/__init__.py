"""What is worked out from a recording: edges, overlaps, scratch memory and lowered nodes."""
