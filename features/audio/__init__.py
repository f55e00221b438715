"""The ``audio`` modality: harmony and melody, compared in any key and at any tempo."""

FRAME_RATE = 2.153  # of chroma, a second
