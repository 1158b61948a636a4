"""The `hipship` command."""

import importlib
import io
import os
import signal
import sys
from typing import Annotated

import typer

import hipship
from hipship.cli import output
from hipship.cli.output import make_listener
from hipship.util import process, progress
from hipship.util.errors import HipshipError, explaining_os_errors

# Each is a module here, with a `command`, or an `app` of several.
_COMMANDS = (
    "init",
    "matrix",
    "build",
    "test",
    "report",
    "index",
    "audit",
    "doctor",
    "diff",
    "schema",
    "sdk",
    "patch",
    "ci",
)


def make_app(first_word: str = "") -> typer.Typer:
    """With that command alone, if it is one: importing all takes longer than an audit does."""
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback(help=hipship.__doc__)(_options)
    for name in [first_word] if first_word in _COMMANDS else _COMMANDS:
        module = importlib.import_module(f"hipship.cli.{name}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command(name)(module.command)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"hipship {hipship.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def _interrupt(_number: int, _frame: object) -> None:
    process.cancel_all()
    os.write(sys.stderr.fileno(), b"\ninterrupted: run the same command again to go on\n")
    raise KeyboardInterrupt


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Under nohup, or in a script's background, a signal is meant to be ignored.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        # A test may print what the locale can't spell.
        sys.stdout.reconfigure(errors="backslashreplace")
    progress.listen(make_listener())
    try:
        with explaining_os_errors():
            make_app(*sys.argv[1:2])(prog_name="hipship")
    except HipshipError as error:
        output.print_error("error", error)
        if "--json" in sys.argv:
            output.print_json({"error": output.error_as_json(error)})
        sys.exit(error.exit_status)
