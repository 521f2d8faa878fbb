"""Scores of predictions, and the losses that attack them."""
