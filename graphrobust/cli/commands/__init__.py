"""A file for each command, whose `main` calls the library with checked values, and prints."""
