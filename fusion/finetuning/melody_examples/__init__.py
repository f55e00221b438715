"""Training examples for the melody encoder, drawn straight into the spectrum, which is far cheaper than audio."""

FRAMES = 64  # of an excerpt, about 10 s
