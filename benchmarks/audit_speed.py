"""Times `hipship audit` beside `llvm-objdump --offloading`, and measures its memory on 4 GB."""

import argparse
import json
import os
import shlex
import statistics
import struct
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path

HIPSHIP = [sys.executable, "-m", "hipship"]
LARGE = 4_100_000_000


def measured(command: Sequence[str | Path], cwd: Path) -> tuple[float, float]:
    """Run a command, and return its seconds and its peak memory in megabytes."""
    started = time.monotonic()
    child = subprocess.Popen(command, cwd=cwd, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{shlex.join(map(str, command))} failed")
    return time.monotonic() - started, usage.ru_maxrss * 1024 / 1e6


def rocblas_of(sdk: str) -> Path:
    listed = subprocess.check_output([*HIPSHIP, "sdk", "install", sdk, "--json"])
    return Path(json.loads(listed)["sdks"][0]["libraries"]["rocblas"]["path"])


def objdump_seconds(sdk: str, library: Path, scratch: Path) -> float:
    """Time llvm-objdump from inside the SDK. It writes beside its input, so it gets a link."""
    script = f"""
        ln -s /usr/{str(library).rpartition("/usr/")[2]} rocblas.so
        date +%s.%N; "${{HIPCXX%/*}}/llvm-objdump" --offloading rocblas.so >/dev/null; date +%s.%N
        rm rocblas.so*
    """
    command = [*HIPSHIP, "sdk", "run", sdk, "--", "sh", "-ec", script]
    started, ended = map(float, subprocess.check_output(command, cwd=scratch).split())
    return ended - started


def compare_speed(sdk: str, rounds: int, scratch: Path) -> None:
    library = rocblas_of(sdk)
    times: dict[str, list[float]] = {"llvm-objdump --offloading": [], "hipship audit": []}
    for _ in range(rounds):
        times["llvm-objdump --offloading"].append(objdump_seconds(sdk, library, scratch))
        times["hipship audit"].append(measured([*HIPSHIP, "audit", library], scratch)[0])
    peer = statistics.median(times["llvm-objdump --offloading"])
    print(f"{library.name}, {library.stat().st_size / 1e6:.0f} MB; load {os.getloadavg()[0]:.1f}")
    for name, seconds in times.items():
        median, spread = statistics.median(seconds), f"({min(seconds):.2f} to {max(seconds):.2f})"
        print(f"{name:28}{median:6.2f} s {spread}{peer / median:7.1f} times llvm-objdump's speed")


def make_large(library: Path, large: Path) -> None:
    """Write a copy of the library with its GPU code repeated, in a section at the end."""
    from hipship.binary.elf import Elf
    from hipship.binary.streams import Region

    original = library.read_bytes()
    sections = Elf(Region.of_bytes(original)).sections
    number, fatbin = next(pair for pair in enumerate(sections) if pair[1].name == ".hip_fatbin")
    copies = LARGE // fatbin.size
    with large.open("wb") as file:
        file.write(original)
        for _ in range(copies):
            file.write(memoryview(original)[fatbin.offset : fatbin.offset + fatbin.size])
        file.seek(struct.unpack_from("<Q", original, 0x28)[0] + 64 * number + 24)
        file.write(struct.pack("<QQ", len(original), copies * fatbin.size))


def compare_memory(sdk: str, scratch: Path) -> None:
    import zstandard

    def report(file: Path, *flags: str) -> None:
        seconds, megabytes = measured([*HIPSHIP, "audit", file, *flags], scratch)
        title = " ".join([file.name, *flags])
        print(f"{title:28}{file.stat().st_size / 1e9:5.1f} GB{seconds:7.1f} s{megabytes:6.0f} MB")

    large = scratch / "large.so"
    # In a child, since a process starts with its parent's peak.
    subprocess.check_call([sys.executable, __file__, "--sdk", sdk, "--write-large", large])
    report(large)
    wheel, archive = scratch / "large-1-py3-none-any.whl", scratch / "large.tar.zst"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED, compresslevel=0) as packed:
        packed.write(large, large.name)
    report(wheel)
    wheel.unlink()
    with zstandard.open(archive, "wb") as stream, tarfile.open(fileobj=stream, mode="w|") as tar:
        tar.add(large, large.name)
    large.unlink()
    report(archive)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sdk", default="7.2")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--memory", action="store_true", help="needs 13 GB of disk")
    parser.add_argument("--write-large", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.write_large:
        make_large(rocblas_of(arguments.sdk), arguments.write_large)
        return
    with tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/var/tmp")) as scratch:
        if arguments.memory:
            compare_memory(arguments.sdk, Path(scratch))
        else:
            compare_speed(arguments.sdk, arguments.rounds, Path(scratch))


if __name__ == "__main__":
    main()
