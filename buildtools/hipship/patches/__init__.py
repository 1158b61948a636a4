"""Downstream patch series."""
