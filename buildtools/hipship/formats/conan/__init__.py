"""Conan 2 packages."""
