"""A file for each command: parse, call the library, print. Each imports late, to keep `--help` fast."""
