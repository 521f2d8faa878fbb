"""What Nettack, FGA and SGA share: two-layer surrogates, worked out near one target."""
