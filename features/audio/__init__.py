"""The ``audio`` modality: harmony, compared in any key and at any tempo."""

FRAME_RATE = 2.153  # of chroma, a second
