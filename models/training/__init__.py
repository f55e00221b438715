"""The training loop, and how each network is trained."""
