"""Converts tuning results to hipBLASLt's, rocBLAS's and PyTorch's files, and to C kernels."""
