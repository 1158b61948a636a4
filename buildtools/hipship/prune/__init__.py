"""The work of `hipship cache`: measures the cache, and removes what was used least recently."""
