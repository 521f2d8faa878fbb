"""Devices and threads, the sparse operator, its kernels and the optimiser."""
