"""Facts about ROCm: architectures, versions, libraries and where they are installed."""
