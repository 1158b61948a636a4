"""`hipship schema`."""

from typing import Annotated

import typer

from hipship.cli import output
from hipship.config.model import json_schema
from hipship.config.reference_page import reference


def command(
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print a Markdown reference of every key instead.")
    ] = False,
) -> None:
    """Print the JSON schema of hipship.toml."""
    if markdown:
        print(reference(), end="")
    else:
        output.print_json(json_schema())
