"""Converts tuned choices to other libraries' files, and to C kernels."""
