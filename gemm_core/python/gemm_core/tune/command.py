"""`gemm-core tune`. NumPy is imported only when it runs, so that --help works without it."""

import argparse
import importlib.util
import math
import os
import sys

from gemm_core._errors import InputError
from gemm_core.tune.arguments import add_arguments as add_arguments
from gemm_core.tune.arguments import options_of, shapes_of
from gemm_core.tune.workers import Deadline

_SECONDS_TO_START_AND_END = 0.4
_MISSING_DEPENDENCY = 3  # an exit status


def run(arguments: argparse.Namespace) -> int:
    budget = arguments.budget or math.inf
    deadline = Deadline(budget - min(_SECONDS_TO_START_AND_END, budget / 10))
    if not importlib.util.find_spec("numpy"):
        print("gemm-core: tune needs NumPy: pip install numpy", file=sys.stderr)
        return _MISSING_DEPENDENCY
    # NumPy is imported late, so that --help works without it, and with one thread, or the
    # predictor's small products would keep every core busy. Workers get the user's own setting.
    threads = os.environ.get("OPENBLAS_NUM_THREADS")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    try:
        from gemm_core.tune.modes import Tuner
    finally:
        os.environ.pop("OPENBLAS_NUM_THREADS")
        if threads:
            os.environ["OPENBLAS_NUM_THREADS"] = threads
    if arguments.arch and not arguments.dry_run:
        raise InputError("--arch is only for --dry-run: tuning needs the GPU itself")
    with Tuner(arguments, options_of(arguments), shapes_of(arguments), deadline) as tuner:
        return tuner.run()
