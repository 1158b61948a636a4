"""Finds mistakes in patches that apply. A rule reports an error only when it is certain."""
