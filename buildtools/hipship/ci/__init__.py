"""Generates CI pipelines and plans their jobs, for `hipship ci`."""
