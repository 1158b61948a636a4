"""`gemm-core log`: summarizes the logs of GEMM libraries."""

import argparse
import os
import sys

from gemm_core._errors import InputError, file_errors
from gemm_core._files import files_in
from gemm_core._terminal import whole_number
from gemm_core.logs import output
from gemm_core.logs.output import as_text
from gemm_core.logs.summary import Summary, read_logs
from gemm_core.shapes.files import shapes_file_text, shapes_in_log

_FORMATS = {
    "json": "one JSON object",
    "csv": "CSV, with a row for each problem",
    "hipblaslt-bench": "a hipblaslt-bench command for each problem",
    "rocblas-bench": "a rocblas-bench command for each problem",
    "shapes": "a shapes file, for `gemm-core bench` and `tune`",
}


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    for name, purpose in _FORMATS.items():
        group.add_argument(
            f"--{name}", dest="format", action="store_const", const=name, help=f"print {purpose}"
        )
    parser.add_argument("-o", "--output", metavar="FILE", help="write to this file instead")
    parser.add_argument(
        "--top", type=whole_number, default=20, help="rows of the table; 0 for all (default: 20)"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="logs or their directories (default: stdin)",
    )
    add_output_arguments(parser)


def _text(summary: Summary, format_name: str, notes: list[str]) -> str:
    if format_name == "json":
        return output.as_json(summary)
    if format_name == "csv":
        return output.as_csv(summary)
    if format_name == "shapes":
        shapes, left_out = shapes_in_log(summary)
        notes += left_out
        return shapes_file_text(shapes)
    is_rocblas = format_name == "rocblas-bench"
    command = output.rocblas_bench if is_rocblas else output.hipblaslt_bench
    return output.as_commands(summary.gemms, command, notes)


def write(summary: Summary, arguments: argparse.Namespace, was_traced: bool = False) -> None:
    """Print or save a summary in the format that the flags ask for. Notes go to standard error."""
    notes: list[str] = []
    if arguments.format is None:
        text = as_text(summary, arguments.top, was_traced)
    else:
        if arguments.format != "json":
            notes += summary.warnings()
            if not summary.gemms:
                notes.append(summary.answer())
        text = _text(summary, arguments.format, notes)
    if arguments.output in (None, "-"):
        sys.stdout.write(text)
    else:
        with file_errors(arguments.output), open(arguments.output, "w", encoding="utf-8") as file:
            file.write(text)
    for note in notes:
        print(f"gemm-core: {note}", file=sys.stderr)


def check_output(path: str | None) -> None:
    """Refuse a bad --output early, so that the result of a long run is not lost."""
    if path is None or path == "-":
        return
    if os.path.isdir(path) or not os.path.isdir(os.path.dirname(path) or "."):
        raise InputError(f"{path}: --output must name a file in a directory that exists")


def run(arguments: argparse.Namespace) -> int:
    if not arguments.files and sys.stdin.isatty():
        raise InputError("name a log file, or pipe one in")
    names = files_in(arguments.files or ["-"])
    check_output(arguments.output)
    if arguments.output and os.path.exists(arguments.output):
        for name in filter(os.path.exists, names):
            if os.path.samefile(name, arguments.output):
                raise InputError(f"{name}: --output would overwrite this input")
    write(read_logs(names), arguments)
    return 0
