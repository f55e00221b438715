"""What the speech, phonemes and lyrics code share: the phone inventory, pronunciation and text cleaning."""
