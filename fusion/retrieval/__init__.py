"""From tracks to features: extraction, the shortlist, the scores of pairs and the inputs derived from them."""
