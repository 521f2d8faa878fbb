"""What every layer uses: errors, atomic files, parameters, the registry, digests, memory."""
