"""Runs cells as jobs of a cluster that shares this machine's files."""
