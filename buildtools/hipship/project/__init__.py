"""Reads a project's own files without running them."""
