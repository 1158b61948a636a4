"""Readers of ELF files, GPU code and the archives that hold them. Nothing is run."""
