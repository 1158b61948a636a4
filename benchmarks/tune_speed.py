"""Times `gemm-core tune` on a GPU with an empty journal, and compares tuned with untuned."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

THIN, WIDE = (f"-m {m} -n 5120 -k 5120 -col_b".split() for m in (17, 983))
LAYERS = """\
dtype,batch,m,n,k,col_b,scale_a,scale_b
fp32,1,267,14336,4096,yes,,
fp32,1,267,4096,14336,yes,,
fp16,1,17,5120,5120,yes,,
fp16,1,983,5120,5120,yes,,
bf16,1,267,14336,4096,yes,,
bf16,1,267,4096,14336,yes,,
bf16,1,8192,8192,8192,yes,,
fp8,2,1024,4096,4096,yes,scalar,scalar
"""


def tune(directory: Path, *flags: str) -> tuple[list[dict[str, Any]], float]:
    """Run the tuner, and return its results and seconds. A new directory has an empty journal."""
    files = ["--journal", f"{directory}/journal", "--tuning-file", f"{directory}/tuned.tuning"]
    command = [sys.executable, "-m", "gemm_core", "tune", "--json", *files, *flags]
    start = time.perf_counter()
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output)["results"], time.perf_counter() - start


def effort(result: dict[str, Any], seconds: float) -> str:
    return f"{seconds:.1f} s, {sum(result['candidates'].values())} candidates"


def minute(directory: Path, arguments: argparse.Namespace) -> None:
    """Time the tuning of two float16 linear layers."""
    for flags in (THIN, WIDE):
        (result,), seconds = tune(directory / flags[1], *flags)
        entry = result["entry"]
        print(
            f"m = {flags[1]} on {entry['device']}: {effort(result, seconds)}; {entry['source']} at "
            f"{entry['microseconds']:.1f} us, the default at {entry['default_microseconds']:.1f}, "
            f"Triton's best at {entry['best']['triton']['microseconds']:.1f}"
        )


def sample(directory: Path, arguments: argparse.Namespace) -> None:
    """Compare the Triton search with an exhaustive one on the same sample of configs."""
    shape = THIN if arguments.thin else WIDE
    flags = [*shape, "--backend", "triton", "--sample", "1500", "--seed", str(arguments.seed)]
    (searched,), seconds = tune(directory / "search", *flags)
    (whole,), all_seconds = tune(directory / "all", *flags, "--exhaustive")
    print(f"the search: {effort(searched, seconds)}; every config: {effort(whole, all_seconds)}")

    # Time both winners again, each against the same default.
    parameters = "BLOCK_SIZE_M BLOCK_SIZE_N BLOCK_SIZE_K GROUP_SIZE_M SPLIT_K num_warps num_stages"
    ratios = []
    for result in (searched, whole):
        name = result["entry"]["best"]["triton"]["name"]
        config = dict(zip(parameters.split(), name.split(","), strict=False))
        (path := directory / "config.yaml").write_text(f"- {result['shape'] | config}\n")
        (run,), _ = tune(directory / "all", str(path), "--benchmark")
        ratios.append(run["microseconds"] / run["default_microseconds"])
        print(f"  {name}: {run['microseconds']:.1f} us, {ratios[-1]:.3f} of the default's time")
    share, loss = seconds / all_seconds, ratios[0] / ratios[1]
    print(f"the search takes {share:.3f} of the time, and its winner {loss:.3f} of the best's")


def gains(directory: Path, arguments: argparse.Namespace) -> None:
    """Tune the benchmark's layers, and time them again against the untuned default."""
    (path := directory / "layers.csv").write_text(LAYERS)
    sources = [word for name in arguments.backend for word in ("--backend", name)]
    tuned, seconds = tune(directory, str(path), *sources)
    print(f"{len(tuned)} shapes on {tuned[0]['device']} in {seconds:.0f} s; measured afresh:")
    for result, run in zip(tuned, tune(directory, str(path), "--benchmark")[0], strict=True):
        shape, gain = run["shape"], run["default_microseconds"] / run["microseconds"]
        print(
            f"{shape['dtype_a']} {shape['m']} x {shape['n']} x {shape['k']}: {gain:.3f}x untuned, "
            f"{run['microseconds']:.1f} us, {result['status']}, {run['kernel']}"
        )


def main() -> None:
    sections = {section.__name__: section for section in (minute, sample, gains)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--section", action="append", choices=sections, help="repeatable (default: all)"
    )
    parser.add_argument("--seed", type=int, default=0, help="for the sample section")
    parser.add_argument("--thin", action="store_true", help="sample for m = 17, not 983")
    parser.add_argument("--backend", action="append", default=[], help="for the gains section")
    parser.add_argument("--keep", type=Path, help="keep the journals in this new directory")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.section or sections:
            (directory := Path(arguments.keep or scratch, name)).mkdir(parents=True)
            sections[name](directory, arguments)


if __name__ == "__main__":
    main()
