"""Errors, findings, subprocesses, the cache and progress events."""
