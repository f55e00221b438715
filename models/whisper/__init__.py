"""Whisper: its files, its forward pass, and decoding."""
