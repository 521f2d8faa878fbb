"""A file for each attack."""
