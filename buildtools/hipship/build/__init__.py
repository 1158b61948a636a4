"""Builds and proves the cells of a plan."""
