"""The Python interpreters, Python packages and manylinux sysroot that builds and tests use."""
