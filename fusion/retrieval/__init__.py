"""The pipeline and its stages: extract, shortlist, score and rank."""
