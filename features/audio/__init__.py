"""The ``audio`` modality: harmony and melody, compared in any key and at any tempo."""
