"""A catalogue's index: its tracks' representations and contexts on disk, so that a query costs only its own work."""
