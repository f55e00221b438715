"""The ``phonemes`` modality: what is sung, as sounds, in any language."""
