"""A pipeline as YAML, and whether the committed one is stale."""

import difflib
from collections.abc import Mapping
from pathlib import Path

import yaml

from hipship.base.errors import BadInputError, StepFailedError
from hipship.base.files import read_user_text, write_text

_MARK = "# Written by `hipship ci"
_DIFF_LINES = 30


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _text)


def as_yaml(system: str, pipeline: Mapping[str, object]) -> str:
    body = yaml.dump(pipeline, Dumper=_Dumper, sort_keys=False, width=1000, allow_unicode=True)
    return f"{_MARK} {system}`. Change the recipe, and run that again.\n{body}"


def write_pipeline(file: Path, text: str) -> None:
    if (
        file.exists()
        and (earlier := read_user_text(file).strip())
        and not earlier.startswith(_MARK)
    ):
        raise BadInputError(
            f"{file} was not written by hipship, so it is kept",
            "Name another file with --output; GitLab can `include` it.",
        )
    file.parent.mkdir(parents=True, exist_ok=True)
    write_text(file, text)


def check_pipeline(file: Path, text: str, command: str) -> None:
    remedy = f"Run `{command}`, and commit the file."
    if not file.exists():
        raise StepFailedError(f"{file} does not exist", remedy)
    old, new = (each.rstrip().splitlines() for each in (read_user_text(file), text))
    if diff := list(
        difflib.unified_diff(old, new, "committed", "from the recipe", n=1, lineterm="")
    ):
        raise StepFailedError("\n".join([f"{file} is stale:", *diff[:_DIFF_LINES]]), remedy)
