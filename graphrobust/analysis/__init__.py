"""Measurements of graphs and of trained models."""
