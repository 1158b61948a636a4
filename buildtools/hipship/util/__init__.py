"""Errors, files, the cache, subprocesses and other plumbing that every package uses."""
