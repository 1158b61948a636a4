from hipship.cli import output
from hipship.recipe.model import json_schema


def command() -> None:
    """Print the JSON schema of hipship.toml."""
    output.print_json(json_schema())
