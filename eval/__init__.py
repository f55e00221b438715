"""Retrieval metrics, splits by work, significance tests, and the tables, figures and pages that show them."""
