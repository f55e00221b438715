"""The modalities: each turns tracks into representations and scores pairs of them."""
