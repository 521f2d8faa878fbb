"""Graphs, splits and perturbations, and what each phase sees of them."""
