"""Other people's formats. Each reader gives a `RawGraph`."""
