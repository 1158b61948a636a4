"""Checks of built binaries: `hipship audit` for any file, and the proof for our own builds."""
