"""The command line. Its imports are late, so that `--help` does not wait for the library."""
