"""Synthetic singing and backing, for the demo, the tests and the phone head's training data."""
