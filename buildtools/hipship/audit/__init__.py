"""Checks of built binaries: `hipship audit` for any file, and the checks after `hipship build`."""
