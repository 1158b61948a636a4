"""`gemm-core merge`: merges tuning files into one."""

import argparse
import json
import sys
from pathlib import Path

from gemm_core._terminal import printable
from gemm_core.tune import tuning_file
from gemm_core.tune.tuning_file import read_merged


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="tuning files; later entries win",
    )
    add("-o", "--output", type=Path, help="the file to add them to (default: the user's)")
    add("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    notes: list[str] = []
    path = arguments.output or tuning_file.default_path()
    count = len(tuning_file.add_to_file(path, read_merged(arguments.files, notes)).entries)
    if arguments.json:
        print(json.dumps({"tuning_file": str(path), "entries": count, "notes": notes}, indent=2))
        return 0
    for note in notes:
        print(printable(note), file=sys.stderr)
    print(f"{path} has {count} {'entry' if count == 1 else 'entries'}")
    return 0
