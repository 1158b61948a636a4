"""Build, prove and test a HIP project for many ROCm versions from one recipe."""

__version__ = "0.1.0"
