"""The flags that only `hipship test` has."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hipship.cli.options import path
from hipship.recipe.testing import MOST_RETRIES

_CELLS, _LEVELS, _RUNNING = "Choosing cells", "Levels", "Running"


def _flag(name: str, metavar: str | None, panel: str, text: str, **more: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=panel, **more)


Cell = Annotated[
    list[str] | None, _flag("--cell", "ID", _CELLS, "Only this test cell, or pattern. Repeats.")
]
Skip = Annotated[
    list[str] | None, _flag("--skip", "ID", _CELLS, "Not this test cell, or pattern. Repeats.")
]
Shard = Annotated[str | None, _flag("--shard", "I/N", _CELLS, "One of N parts, from 1/N to N/N.")]
Failed = Annotated[
    bool, _flag("--failed", None, _CELLS, "Only cells whose last run failed or never ended.")
]
Require = Annotated[
    str | None,
    _flag("--require", "LEVEL", _LEVELS, "Fail cells below host, emulated or hardware."),
]
MaxLevel = Annotated[str, _flag("--max-level", "LEVEL", _LEVELS, "Try nothing above this level.")]
Emulators = Annotated[
    Path | None,
    _flag(
        "--emulators",
        "FILE",
        _LEVELS,
        "The emulators' commands. Default: $HIPSHIP_EMULATORS.",
        parser=path,
    ),
]
Artifacts = Annotated[
    Path | None,
    _flag(
        "--artifacts",
        "DIR",
        _RUNNING,
        "Build nothing: test these wheels and packages.",
        parser=path,
    ),
]
On = Annotated[
    str | None,
    _flag("--on", "SDK", _RUNNING, "Test in this SDK; `local` is this machine, with no sandbox."),
]
Command = Annotated[
    str | None, _flag("--command", "CMD", _RUNNING, "In place of the recipe's test command.")
]
Timeout = Annotated[
    str | None, _flag("--timeout", "TIME", _RUNNING, "For each cell: seconds, or such as 45m.")
]
Retries = Annotated[
    int | None,
    _flag("--retries", "N", _RUNNING, "Attempts after a failure.", min=0, max=MOST_RETRIES),
]
