"""What hardens any model, and the certificates that voting and smoothing give."""
