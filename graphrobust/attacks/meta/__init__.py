"""The parts of Metattack."""
