"""What every layer uses: errors, atomic files, options, the registry, progress, digests."""
