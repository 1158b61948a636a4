"""Reads the CMake and Python build files of the project being packaged, without running them."""
