"""Cells as jobs of a Slurm cluster that shares this machine's files."""
