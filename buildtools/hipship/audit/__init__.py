"""Readers of binaries and packages, and the proof that is built on them."""
