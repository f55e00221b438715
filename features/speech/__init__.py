"""The one pass of Whisper that the phonemes and lyrics modalities share."""
