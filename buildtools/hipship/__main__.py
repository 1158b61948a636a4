"""Runs `python -m hipship`."""

from hipship.cli.main import main

main()
