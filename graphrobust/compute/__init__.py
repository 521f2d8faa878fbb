"""Devices and threads, the sparse operator, dropout, the optimiser and the compiled loops."""
