"""The catalogue: tracks ready to be compared, in memory or in an index."""
