"""Meta-gradients: those of Metattack, transferred and aimed, and of Meta-PGD."""
