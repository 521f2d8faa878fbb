"""The worst case of one model over a suite of attacks."""
