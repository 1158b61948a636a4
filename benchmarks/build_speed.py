"""Times `hipship build` on gemm-core's matrix beside a plain shell loop, and prints the ratios."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hipship import registry
from hipship.build.builder import Builder
from hipship.build.cell import PreparedCell
from hipship.build.locking import lock_sdk
from hipship.build.steps import Steps
from hipship.config.loader import load_recipe
from hipship.config.lock import LOCK_NAME
from hipship.plan.selection import select
from hipship.util import process, settings
from hipship.util.cache import Cache
from hipship.util.parallel import default_jobs
from hipship.util.source_tree import scan_tree

REPOSITORY = Path(__file__).parents[1]
# The formats that the loop knows how to build.
FORMATS = ["wheel", "deb"]
HOST_FILE = "src/planner.cpp"
# The parts of the cache that the loop needs too. Probes, built cells and ccache start empty.
INSTALLED = ("apt", "downloads", "python", "sdks", "sysroots", "wheel-sets")


def timed(command: Sequence[str | Path], directory: Path) -> tuple[float, str]:
    environment = {**os.environ, "HIPSHIP_CACHE": str(directory / "cache")}
    started = time.monotonic()
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stdout[-4000:] + result.stderr[-4000:])
    return time.monotonic() - started, result.stdout


def prepare_for_loop(cell: PreparedCell, directory: Path, jobs: int) -> Path:
    """Give the shell loop hipship's sandbox and toolchain file for a cell, without ccache."""
    directory.mkdir()
    sandbox = cell.format.runtime(Steps(cell, jobs).context(directory, directory / "log"))
    if cell.format_name == "deb":
        off = (f"pkg.gemm-core.no{name}" for name, enabled in cell.features.items() if not enabled)
        sandbox = sandbox.extended(
            env={"GPU_TARGETS": ";".join(cell.archs), "DEB_BUILD_PROFILES": " ".join(off)}
        )
    (directory / "enter").write_text(f'exec {process.quote(sandbox.wrap([]))} "$@"\n')
    (directory / "patches").write_bytes(b"".join(patch.contents for patch in cell.patches))
    return directory


def measure(directory: Path, rocm: list[str], jobs: int) -> None:
    def hipship() -> tuple[float, list[dict[str, Any]]]:
        flags = [f"--jobs={jobs}", f"--format={','.join(FORMATS)}"]
        flags += [f"--rocm={name}" for name in rocm]
        seconds, output = timed(
            [sys.executable, "-m", "hipship", "build", "--json", *flags], directory
        )
        return seconds, json.loads(output)["cells"]

    cold, _ = hipship()
    unchanged = statistics.median(hipship()[0] for _ in range(7))

    recipe = load_recipe(directory / "recipes/gemm-core/hipship.toml")
    builder = Builder(
        Cache(directory / "cache"),
        select(recipe, rocm=rocm, formats=FORMATS),
        directory / "dist",
        jobs,
    )
    built = builder.build(use_cache=True)
    cells = [result.prepared for result in built if result.prepared]
    prepared = [prepare_for_loop(cell, directory / str(cell.id), jobs) for cell in cells]

    with (recipe.source / HOST_FILE).open("a") as file:
        file.write("int one_more_line = 1;\n")
    changed, rebuilt = hipship()
    script = Path(__file__).with_name("plain_loop.sh").absolute()
    loop, _ = timed(
        ["sh", script, recipe.source, recipe.directory / "debian", *prepared], directory
    )

    print(f"{len(cells)} cells, {jobs} jobs")
    for name, seconds in {
        "plain shell loop": loop,
        "hipship, empty cache": cold,
        "hipship, one host line changed": changed,
        "hipship, no change": unchanged,
    }.items():
        print(f"{name:32}{seconds:8.2f} s{loop / seconds:9.2f} times the loop's speed")
    compiled = sorted({file for cell in rebuilt for file in cell["compiled"]})
    print(f"compiled after the change: {', '.join(compiled)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rocm", action="append", default=[], help="an SDK; by default all three")
    parser.add_argument("--jobs", type=int, default=default_jobs())
    arguments = parser.parse_args()
    cache = Cache(settings.cache_directory())
    with cache.scratch() as directory:
        for part in ("gemm_core", "recipes", "patches"):
            scan_tree(REPOSITORY / part).copy_to(directory / part)
        install(cache, directory, arguments.rocm)
        (directory / "cache").mkdir()
        for kind in INSTALLED:
            (directory / "cache" / kind).symlink_to(cache.directory(kind))
        measure(directory, arguments.rocm, arguments.jobs)


def install(cache: Cache, directory: Path, rocm: list[str]) -> None:
    """Download everything before the timing, by locking the copy of the recipe."""
    selection = select(load_recipe(directory / "recipes/gemm-core/hipship.toml"), rocm=rocm)
    for name in selection.rocm_sdks:
        lock_sdk(cache, selection, name, update=False).with_tools(registry.FORMATS["deb"].tools)
    (selection.recipe.directory / LOCK_NAME).unlink()


if __name__ == "__main__":
    main()
