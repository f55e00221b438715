"""Measuring on labelled data: studies, ablations, slices and reports."""
