"""The `gemm-core` command. Each sub-command is a module of this package."""

import argparse
import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

import gemm_core
from gemm_core._constants import BACKEND_MEMORIES
from gemm_core._errors import InputError

# Each module has `add_arguments(parser)` and `run(arguments)`, and is imported only when used.
_COMMANDS = {
    "info": "show the back ends, runtimes and devices",
    "log": "show which library ran which GEMMs, from any GEMM library's log",
    "trace": "run a program with the libraries' logs on, and summarize them",
    "replay": "time the call in a bench line of gemm-core's log",
    "bench": "compare gemm-core's speed with other libraries, or time a log's problems",
    "tune": "find the fastest way to compute each shape, for matmul to use",
    "export": "write tuned choices for other libraries, or as C kernels",
    "merge": "merge tuning files into one",
}


def allowed_backends() -> list[str]:
    """Return the back ends that GEMM_CORE_BACKENDS allows. An unknown name raises InputError."""
    text = os.environ.get("GEMM_CORE_BACKENDS")
    names = re.findall("[^, ]+", text) if text else list(BACKEND_MEMORIES)  # as the library does
    for name in names:
        if name != "none" and name not in BACKEND_MEMORIES:
            known = ", ".join(BACKEND_MEMORIES)
            raise InputError(
                f"GEMM_CORE_BACKENDS names {name!r}, but must be 'none' or list some of {known}"
            )
    return names


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gemm-core", description=gemm_core.__doc__)
    parser.add_argument("--version", action="version", version=gemm_core.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, purpose in _COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose)
        if name == chosen:
            module = import_module(f"gemm_core.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run, parser=command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    arguments = _parser(words[0] if words else None).parse_args(words)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # File names and logs can hold characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except InputError as error:
        from gemm_core._terminal import printable

        arguments.parser.error("\n".join(map(printable, str(error).split("\n"))))
    except gemm_core.BackendError as error:
        print(f"gemm-core: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader, such as `head`, has closed the pipe, and Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return status
