"""Runs test cells at the best level that each can reach, and saves their results."""
