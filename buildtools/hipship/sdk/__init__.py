"""ROCm toolchains: finding, locking, installing and entering them."""
