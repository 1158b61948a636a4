"""The `gemm-core` command. Each sub-command is a module of this package."""

import argparse
import io
import json
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib import import_module

import gemm_core
from gemm_core._errors import InputError

# Each module has `add_arguments(parser)` and `run(arguments)`, and is imported only when used.
_COMMANDS = {
    "log": ("cli.log", "show which library ran which GEMMs, from any GEMM library's log"),
    "trace": ("cli.trace", "run a program with the libraries' logs on, and summarize them"),
    "replay": ("_replay", "time the call in a bench line of gemm-core's log"),
    "bench": ("bench", "compare gemm-core's speed with other libraries, or time a log's problems"),
    "tune": ("tune.command", "find the fastest way to compute each shape, for matmul to use"),
    "export": ("export.command", "write tuned choices for other libraries, or as C kernels"),
    "merge": ("export.merge", "merge tuning files into one"),
}


def _describe(info: gemm_core.Info) -> Iterator[str]:
    yield f"gemm-core {info['version']}"
    yield "back ends:"
    for backend in info["backends"]:
        state = backend["reason"]
        if backend["available"]:
            state = "available"
        elif backend["loaded"]:
            state = f"loaded, but {state}"
        yield f"  {backend['name']:<10} {state}"
    yield "runtimes:" if info["runtimes"] else "runtimes: none found"
    for runtime in info["runtimes"]:
        yield f"  {runtime['memory']:<10} {runtime['path']} (from: {runtime['origin']})"
    yield "devices:"
    for device in info["devices"]:
        label = f"{device['memory']}:{device['index']}"
        yield f"  {label:<10} {device['name']} ({device['arch']})"


def _info(arguments: argparse.Namespace) -> int:
    from gemm_core import _probe

    if arguments.brief != (arguments.arch is not None):
        raise InputError("--brief and --arch must be given together")
    if not 0 < arguments.timeout < 1e6:
        raise InputError("--timeout must be a positive number of seconds, below a million")
    if arguments.brief:
        explanation = _probe.probe_arch(arguments.arch, arguments.timeout)
        print(json.dumps(asdict(explanation)) if arguments.json else explanation)
    else:
        info = _probe.probe_info(arguments.timeout)
        print(json.dumps(info, indent=2) if arguments.json else "\n".join(_describe(info)))
    return 0


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gemm-core", description=gemm_core.__doc__)
    parser.add_argument("--version", action="version", version=gemm_core.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    info = commands.add_parser("info", help="show the back ends, runtimes and devices")
    info.add_argument("--json", action="store_true", help="print one JSON object")
    info.add_argument(
        "--brief", action="store_true", help="print only the back end that would serve --arch"
    )
    info.add_argument("--arch", help="an AMD target such as gfx942; no GPU is needed")
    info.add_argument(
        "--timeout", type=float, default=60, help="seconds for each back end (default: 60)"
    )
    info.set_defaults(run=_info, parser=info)

    for name, (module_name, purpose) in _COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose)
        if name == chosen:
            module = import_module(f"gemm_core.{module_name}")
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
