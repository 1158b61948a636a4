"""Runs commands on a recipe in this process, with a cache that has no SDK."""

from support.in_process import InProcess


def hipship_in(directory):
    return InProcess(directory / "empty cache", directory)


def refusal(directory, *arguments):
    """Run a command that must refuse its input, and return the error's message."""
    return hipship_in(directory)(*arguments, "--json", expect=2).json["error"]["message"]
