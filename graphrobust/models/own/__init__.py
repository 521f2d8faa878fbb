"""What lets a user's module run as it is written."""
