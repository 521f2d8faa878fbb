"""Fitting and tuning a model, its checkpoint, and running it as the model under test."""
