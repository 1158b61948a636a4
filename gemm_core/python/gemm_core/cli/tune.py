"""`gemm-core tune`: its flags, including those of tune_gemm.py, and the start of a run."""

import argparse
import importlib.util
import math
import os
import sys
from pathlib import Path

from gemm_core._constants import BACKEND_MEMORIES
from gemm_core._errors import InputError
from gemm_core._terminal import whole_number
from gemm_core.shapes import Shape, ShapeList, default_result_type, parse_dtype, read_shapes
from gemm_core.tune.candidates import TRITON
from gemm_core.tune.options import Options
from gemm_core.tune.workers import Deadline

# Flags of tune_gemm.py that are accepted and ignored: this tuner always does that, or never needs
# to.
_IGNORED_SWITCHES = (
    "--keep",
    "--time_breakdown",
    "--icache_flush",
    "--no_warmup",
    "--hack_triton_compiler",
)
_IGNORED_OPTIONS = ("--iters", "--init_type")

_SECONDS_TO_START_AND_END = 0.4
_MISSING_DEPENDENCY = 3  # an exit status


def _positive_number(text: str) -> float:
    try:
        if 0 < float(text) < 1e9:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a positive number below a billion, not {text!r}")


def _ids(text: str) -> list[int]:
    return [whole_number(word) for word in text.replace(",", " ").split()]


# fmt: off
def add_type_arguments(group: argparse._ActionsContainer) -> None:
    add = group.add_argument
    add("-dtype_a", "--dtype_a", "--dtype", default="fp16", metavar="TYPE",
        help="the type of a, if a shape gives none: fp16 (default), bf16, fp32, fp8, bf8, int8")
    add("-dtype_b", "--dtype_b", metavar="TYPE", help="the type of b (default: as a)")
    add("-dtype_c", "--dtype_c", metavar="TYPE", help="the result's type (default: as in matmul)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False
    shapes = parser.add_argument_group("shapes, as d[m, n] = a[m, k] @ b[k, n]")
    add = shapes.add_argument
    add("files", nargs="*", metavar="FILE", help="a log, a shapes file, CSV or tune_gemm.py's YAML")
    add("--gemm_size_file", action="append", default=[], metavar="FILE", help="the same as FILE")
    for size in "mnk":
        add(f"-{size}", type=whole_number)
    add("-col_a", "--col_a", action="store_true", help="a is column-major")
    add("-col_b", "--col_b", action="store_true", help="b is column-major, as in a linear layer")
    add_type_arguments(shapes)
    add("--batch", type=whole_number, default=1)
    add("--bias", "--bias_vector", action="store_true", help="add a bias along n")
    add("--activation", choices=["relu", "gelu"])
    add("--scales", choices=["scalar", "vector"], help="scale a and b, as for FP8")

    add = parser.add_argument_group("search").add_argument
    add("--budget", type=_positive_number, metavar="SECONDS",
        help="time limit for the whole run (default: up to 50 for each shape)")
    add("--backend", action="append", default=[], choices=[*BACKEND_MEMORIES, TRITON],
        help="try only this back end; repeatable")
    add("--ngpus", type=whole_number, metavar="N", help="use the first N GPUs (default: all)")
    add("--gpu_ids", type=_ids, nargs="+", metavar="0,1", help="use these GPUs")
    add("--jobs", "--num_threads", type=whole_number, metavar="N",
        help="compilers to run in parallel (default: one for each core)")
    add("--memory", type=_positive_number, metavar="GIB",
        help="limit for all compilers, and for each measuring worker (default: half of free RAM)")
    add("--timeout", type=_positive_number, default=Options.timeout, metavar="SECONDS",
        help="time limit to compile or measure one candidate (default: 30)")
    add("--rotating_tensor", type=whole_number, metavar="MIB",
        help="size of the operand copies used in rotation (default: 512, and 64 on the CPU)")
    add("--sample", type=whole_number, metavar="N",
        help="search only N of the Triton configs, chosen by --seed")
    add("--seed", type=whole_number, default=0)
    add("--exhaustive", action="store_true", help="measure every candidate in full")
    add("--again", action="store_true", help="forget what earlier runs measured of these shapes")

    add = parser.add_argument_group("results").add_argument
    add("--o", "-o", "--output", dest="output", type=Path, metavar="FILE",
        help="also write tune_gemm.py's YAML, or with --benchmark its CSV")
    add("--tuning-file", type=Path, metavar="FILE",
        help="the file for the winners (default: the first that matmul reads)")
    add("--journal", type=Path, metavar="FILE",
        help="the SQLite file of all trials (default: in the user's cache)")
    add("--json", action="store_true", help="print one JSON object")
    add("--verbose", action="store_true", help="show each trial")
    add("--compare", action="store_true", help="check the winners' results (always on)")

    modes = parser.add_argument_group("instead of a search")
    add = modes.add_mutually_exclusive_group().add_argument
    add("--benchmark", action="store_true", help="time each shape's Triton config, or else matmul")
    add("--compare_wo_tuning", action="store_true", help="like --benchmark, but only check results")
    add("--dry-run", "--dry_run", action="store_true", help="show the Triton search space")
    parser.add_argument("--arch", help="for --dry-run, such as gfx942; no GPU is then needed")
    parser.add_argument("--show", type=whole_number, default=16, metavar="N",
                        help="kernels that --dry-run compiles (default: 16)")
    for flag in (*_IGNORED_SWITCHES, *_IGNORED_OPTIONS):
        nargs = int(flag in _IGNORED_OPTIONS)
        parser.add_argument(flag, action=_RecordIgnored, nargs=nargs, help=argparse.SUPPRESS)
    parser.set_defaults(ignored_flags=())
# fmt: on


class _RecordIgnored(argparse.Action):
    def __call__(
        self, parser: object, namespace: argparse.Namespace, *_: object, **__: object
    ) -> None:
        namespace.ignored_flags = (*namespace.ignored_flags, self.option_strings[0])


def shapes_of(arguments: argparse.Namespace) -> ShapeList:
    """Return the GEMMs to tune, read from the input files or else from -m, -n and -k."""
    files = arguments.files + arguments.gemm_size_file
    sizes = [arguments.m, arguments.n, arguments.k]
    traits = {name: getattr(arguments, name) for name in ("col_a", "col_b", "bias", "activation")}
    traits |= {"scale_a": arguments.scales, "scale_b": arguments.scales}
    a = parse_dtype(arguments.dtype_a)
    b, d = (name and parse_dtype(name) for name in (arguments.dtype_b, arguments.dtype_c))
    if files and sizes != [None] * 3:
        raise InputError("give either files or -m, -n and -k")
    if files:
        found = read_shapes(files, dtype_a=a, dtype_b=b, dtype_d=d)
        if any(traits.values()) or arguments.batch != 1:
            found.notes.append(
                "the layouts, batch and epilogue come from the files, not from flags"
            )
        return found
    if None in sizes:
        raise InputError("give -m, -n and -k, or a file of shapes")
    m, n, k = sizes
    return ShapeList(
        [Shape(m, n, k, arguments.batch, a, b or a, d or default_result_type(a), **traits)], []
    )


def options_of(arguments: argparse.Namespace) -> Options:
    rotated = 0 if arguments.compare_wo_tuning else arguments.rotating_tensor
    return Options(
        sources=tuple(arguments.backend),
        budget=arguments.budget,
        timeout=arguments.timeout,
        jobs=arguments.jobs,
        memory_gibibytes=arguments.memory,
        rotated_bytes=None if rotated is None else rotated << 20,
        sample=arguments.sample,
        seed=arguments.seed,
        exhaustive=arguments.exhaustive,
    )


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
