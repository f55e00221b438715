"""The ``metadata`` modality: what a recording is called."""
