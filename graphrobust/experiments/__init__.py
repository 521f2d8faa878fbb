"""Benchmarks from a spec: read it, plan its cells, run their steps, store the results."""
