"""`gemm-core bench`: compares gemm-core's speed with other libraries, and checks the results."""

import argparse
import json
import sys
from collections.abc import Iterator
from importlib import import_module

import gemm_core
from gemm_core._errors import InputError
from gemm_core._terminal import whole_number
from gemm_core.bench.comparison import Comparison, Settings, UnavailableError, WrongResultError
from gemm_core.cli import allowed_backends

# The module of each section, which has a function `measure_SECTION`.
SECTIONS = {"libraries": "gpu", "kernel": "gpu", "calls": "gpu", "cpu": "cpu", "startup": "startup"}


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a positive whole number, not {text!r}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="time the problems of a log or a list of shapes",
    )
    parser.add_argument(
        "--section", action="append", choices=SECTIONS, help="repeatable (default: all)"
    )
    parser.add_argument(
        "--rounds", type=_positive, default=25, help="timings of each call, for a median"
    )
    parser.add_argument(
        "--shrink", type=_positive, default=1, help="divide the sizes by this, for a quick check"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    group = parser.add_argument_group("with files")
    group.add_argument(
        "--top", type=whole_number, help="problems with the most work; 0 for all (default: 20)"
    )
    group.add_argument("--device", help="such as host or rocm:1 (default: the first GPU)")
    group.add_argument("--dtype", help="for a file that gives no types (default: float16)")


def _measure(section: str, settings: Settings) -> Iterator[Comparison]:
    # Imported late: most sections need NumPy or PyTorch, and gemm-core depends on neither.
    try:
        module = import_module(f"gemm_core.bench.{SECTIONS[section]}")
        yield from getattr(module, f"measure_{section}")(settings)
    except ModuleNotFoundError as error:
        raise UnavailableError(f"needs {error.name}") from error


def run(arguments: argparse.Namespace) -> int:
    """Run the benchmarks. Return 1 if a result was wrong; a missed target is only reported."""
    allowed_backends()  # the library would raise a plain ValueError for a typo in the variable
    settings = Settings(arguments.rounds, arguments.shrink)
    if arguments.files:
        if arguments.section:
            raise InputError("give either files or --section")
        from gemm_core.bench.files import time_files

        return time_files(arguments, settings)
    if (arguments.top, arguments.device, arguments.dtype) != (None, None, None):
        raise InputError("--top, --device and --dtype need a file")
    results, skipped, errors = [], {}, {}
    for section in arguments.section or SECTIONS:
        if not arguments.json:
            print(f"{section}:", flush=True)
        try:
            for comparison in _measure(section, settings):
                results.append({"section": section, **comparison.as_json()})
                if not arguments.json:
                    print(f"  {comparison}", flush=True)
        except UnavailableError as reason:
            skipped[section] = str(reason)
            if not arguments.json:
                print(f"  skipped: {reason}")
        except WrongResultError as error:
            errors[section] = str(error)
            print(f"gemm-core bench: {error}", file=sys.stderr)
    if arguments.json:
        devices = gemm_core.info()["devices"]
        report = {"devices": devices, "results": results, "skipped": skipped, "errors": errors}
        print(json.dumps(report, indent=2))
    return 1 if errors else 0
