"""Merges test results into one report, for `hipship report`."""
