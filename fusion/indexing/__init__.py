"""Building, editing and checking an index."""
