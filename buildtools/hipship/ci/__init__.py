"""Generates the pipelines of `hipship ci`."""
