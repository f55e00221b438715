"""Metrics, splits, significance and reports. Tables in, tables out."""
