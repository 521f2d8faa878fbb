"""Limits that decide the exit status."""
