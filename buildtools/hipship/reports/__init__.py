"""Runs, merged into one report, and the forms that it takes."""
