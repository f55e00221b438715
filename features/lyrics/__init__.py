"""The ``lyrics`` modality: what is sung, as words."""
