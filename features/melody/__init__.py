"""The melody modality: what the lead sings or plays, whatever accompanies it."""
