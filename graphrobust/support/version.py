"""The package's version, by which stored results are keyed."""

__version__ = "0.4.1"
