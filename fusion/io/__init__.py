"""File formats. ``schema`` declares each column once."""
