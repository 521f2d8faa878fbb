"""An evasion attack that needs only a model's forward passes. docs/search.md explains it."""
