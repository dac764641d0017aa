"""What walks a graph of arrays to do something with it: evaluation and `lazy.compile`."""
