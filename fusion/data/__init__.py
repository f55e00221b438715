"""What a job is given: tracks, pairs, labels, outside systems, and where saved things came from."""
