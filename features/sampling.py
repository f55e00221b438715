"""The rate at which every modality hears audio, and the most that is heard at once."""

RATE = 16000  # Whisper's, and ample for chroma, so one decoding serves every modality
LONGEST_HOURS = 4  # of a recording that is held whole
