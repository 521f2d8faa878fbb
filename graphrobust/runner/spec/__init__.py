"""From a spec's text to a checked benchmark."""
