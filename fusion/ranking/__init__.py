"""From features to one score: normalisation, unsupervised fusion, the ranker and its calibration."""
