"""Fitting and tuning a model, its checkpoint, and weights trained elsewhere."""
