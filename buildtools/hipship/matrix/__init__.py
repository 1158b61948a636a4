"""Cells: planning, building and testing them."""
