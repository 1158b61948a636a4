"""Times `hipship patch check` and `apply` beside `quilt push -a`, and prints the ratios."""

import argparse
import difflib
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

HIPSHIP = [sys.executable, "-m", "hipship", "patch"]
COMMANDS = {
    "quilt push -a": ["quilt", "--quiltrc=-", "push", "-a", "-q"],
    "hipship patch check": [*HIPSHIP, "check"],
    "hipship patch apply": [*HIPSHIP, "apply"],
}


def make_package(directory: Path, count: int) -> None:
    """Write 2,000 files of 400 lines, and patches of six hunks, every third with an offset."""
    generator = random.Random(0)
    files = {
        f"src/{number // 50}/{number}.cpp": [
            f"int f{number}_{n}() {{ return {n}; }}\n" for n in range(400)
        ]
        for number in range(2000)
    }
    for name, lines in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text("".join(lines))
    patches = directory / "debian/patches"
    patches.mkdir(parents=True)
    for number in range(count):
        text = [f"Description: Change {number}\nAuthor: A <a@example.org>\n"]
        shift = ["// gone\n"] if number % 3 == 0 else []
        for name in generator.sample(list(files)[:200], 3):
            old, new = files[name], list(files[name])
            for line in generator.sample(range(10, 390), 2):
                new[line] = f"int patched{number}_{line}();\n"
            text += difflib.unified_diff(shift + old, shift + new, f"a/{name}", f"b/{name}")
            files[name] = new
        (patches / f"{number}.patch").write_text("".join(text))
    (patches / "series").write_text("".join(f"{number}.patch\n" for number in range(count)))


def timed(command: Sequence[str], package: Path, copy: Path) -> float:
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(package, copy, symlinks=True)
    environment = {**os.environ, "QUILT_PATCHES": "debian/patches"}
    started = time.monotonic()
    result = subprocess.run(command, cwd=copy, env=environment, capture_output=True)
    seconds = time.monotonic() - started
    if result.returncode:
        sys.exit(os.fsdecode(result.stdout[-2000:] + result.stderr[-2000:]))
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patches", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--package", type=Path, help="an unpatched Debian source to time instead")
    arguments = parser.parse_args()
    times: dict[str, list[float]] = {name: [] for name in COMMANDS}
    with tempfile.TemporaryDirectory() as scratch:
        package = arguments.package or Path(scratch, "package")
        if not arguments.package:
            make_package(package, arguments.patches)
        for _ in range(arguments.rounds):
            for name, command in COMMANDS.items():
                times[name].append(timed(command, package, Path(scratch, "copy")))
    quilt = statistics.median(times["quilt push -a"])
    for name, seconds in times.items():
        median, spread = statistics.median(seconds), f"({min(seconds):.2f} to {max(seconds):.2f})"
        print(f"{name:22}{median:6.2f} s {spread}{quilt / median:7.2f} times quilt's speed")


if __name__ == "__main__":
    main()
