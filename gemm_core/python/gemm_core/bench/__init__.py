"""The benchmarks of `gemm-core bench`."""
