"""Finds mistakes, such as typos, in patches that apply. Only a certain one is an error."""
