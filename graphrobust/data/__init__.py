"""Making, reading and writing graphs. Only the PyG conversion needs torch."""
