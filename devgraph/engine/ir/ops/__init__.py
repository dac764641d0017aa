"""One file for each kind of node, with its public record and its `Op`."""
