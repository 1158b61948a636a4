"""Times the planning of 1,000 cells, and what the runner adds to a cell, each beside a peer."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from hipship.config.loader import load_recipe
from hipship.rocm.architectures import is_expected_in, is_nvidia, known_archs
from hipship.sdk.provider import SdkRequest
from hipship.sdk.root.provider import RootSdk
from hipship.util import process, settings
from hipship.util.cache import Cache

TESTS = Path(__file__).parents[1] / "tests"
HIPSHIP = (sys.executable, "-m", "hipship")
SDK, SDKS, ROUNDS, RUN_CELLS = "7.2", 25, 5, 21
ARCHS = [arch for arch in known_archs() if not is_nvidia(arch) and is_expected_in(arch, "6.3")]
BORROWED = ("apt", "downloads", "kernels", "probes", "python", "sysroots", "wheel-sets")


def run(command: Sequence[str | Path], directory: Path) -> str:
    environment = {**os.environ, "HIPSHIP_CACHE": str(directory / "cache")}
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr[-4000:])
    return result.stdout


def seconds(command: Sequence[str | Path], directory: Path) -> float:
    """Return a command's median time, after a first run that fills the caches."""
    times = []
    for _ in range(ROUNDS + 1):
        started = time.monotonic()
        run(command, directory)
        times.append(time.monotonic() - started)
    return statistics.median(times[1:])


def measure_planning(directory: Path, sdk: RootSdk) -> None:
    names = [f"{SDK}-{number}" for number in range(SDKS)]
    archs = [*ARCHS, "gfx950", "gfx12-generic"]
    spec = f'rocm = "{SDK}"\npackages = {json.dumps(sdk.lock.spec.packages)}\n'
    (directory / "large.toml").write_text(
        f'package.name = "large"\nmatrix.rocm = {json.dumps(names)}\n'
        f'matrix.archs = {json.dumps(archs)}\nci.runners."gfx*" = "gpu"\n'
        + "".join(f'[sdk."{name}"]\n{spec}' for name in names)
    )
    for name in names:
        SdkRequest.of(load_recipe(directory / "large.toml"), name).install(
            Cache(directory / "cache")
        )
    cells = json.loads(run([*HIPSHIP, "matrix", "large.toml", "--json"], directory))["cells"]
    start = seconds([*HIPSHIP, "--version"], directory)
    print(f"{sum('arch' in cell for cell in cells)} test cells; hipship starts in {start:.2f} s")
    for command in (["matrix", "--json"], ["matrix"], ["ci", "plan", "--json"]):
        taken = seconds([*HIPSHIP, *command, "large.toml"], directory)
        print(f"  {' '.join(command):15} {taken:.2f} s, {taken / start:.1f} times its start")


def measure_running(directory: Path, sdk: RootSdk) -> None:
    """Time the test runner alone: the tests are `true`, and the GPU is a stand-in."""
    project = shutil.copytree(TESTS / "integration/projects/scale", directory / "scale")
    runtime: list[str | Path] = ["gcc", "-shared", "-fPIC", TESTS / "support/stand_in_hip.c"]
    run([*runtime, "-o", directory / "libamdhip64.so"], directory)
    archs = ARCHS[-RUN_CELLS:]
    (directory / "emulators.toml").write_text(
        f'[[emulator]]\narchs = {json.dumps(archs)}\nfiles = "libamdhip64.so"\n'
        'command = "env LD_LIBRARY_PATH={here} STAND_IN_GPU={arch}"\n'
    )
    test: list[str | Path] = [*HIPSHIP, "test", project, "--rocm", SDK, "--arch", ",".join(archs)]
    test += ["--emulators=emulators.toml", "--require=emulated", "--command=true", "--jobs=1"]
    one = seconds([*test, f"--cell=*-{archs[0]}"], directory)
    further = (seconds(test, directory) - one) / (RUN_CELLS - 1)
    enter = process.quote(sdk.runtime.wrap(["python3", "-c", "pass"]))
    bare = seconds(["sh", "-ec", f"{enter}\n" * RUN_CELLS], directory) / RUN_CELLS
    print(f"a run of one cell, with its start and the wheel's installation: {one:.2f} s")
    print(f"each further cell: {further:.3f} s, {further / bare:.1f} times Python in a sandbox")


def main() -> None:
    cache = Cache(settings.cache_directory())
    sdk = SdkRequest.of(None, SDK).install(cache)
    assert isinstance(sdk, RootSdk)
    with cache.scratch() as directory:
        for kind in BORROWED:
            (Cache(directory / "cache").directory() / kind).symlink_to(cache.directory(kind))
        # The other SDKs have the same packages, so they are made of hard links to this one.
        (Cache(directory / "cache").directory("sdks") / sdk.home.name).symlink_to(sdk.home)
        measure_planning(directory, sdk)
        measure_running(directory, sdk)


if __name__ == "__main__":
    main()
