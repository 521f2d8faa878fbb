"""Steps, and who runs them in what order."""
