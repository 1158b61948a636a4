"""Handing contents to GNU patch and git. They see numbered scratch files, never a patch's names."""

import os
import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hipship.base import process
from hipship.base.diagnose import failure
from hipship.base.git import Git
from hipship.patches.diff.model import BinaryDiff, Hunk

_PATCH = ("patch", "--force", "--binary", "--unified", "--strip=0", "--get=0")
_OUTPUT = ("--reject-file=-", "--quoting-style=literal")
# With a backup patch renames onto a free name. Onto a taken one, ext4 would flush each file.
_BACKUP = ("--backup", "--version-control=simple", "--suffix=.old")
_REPORT = re.compile(
    r"^patching file (?P<file>\d+)$|^Hunk #(?P<hunk>\d+) (?P<verdict>succeeded|FAILED|NOT MERGED)"
    r"(?: at \d+(?: with fuzz (?P<fuzz>\d+))?(?: \(offset (?P<offset>-?\d+))?)?",
    re.MULTILINE,
)


@dataclass
class Patched:
    """Hunks are counted from 1."""

    data: bytes = b""
    failed: list[int] = field(default_factory=list)
    offsets: dict[int, int] = field(default_factory=dict)
    fuzz: dict[int, int] = field(default_factory=dict)


# Takes the contents and hunks of some files, and the fuzz.
Runner = Callable[[Sequence[tuple[bytes, Sequence[Hunk]]], int], list[Patched]]


def run_patch(
    jobs: Sequence[tuple[bytes, Sequence[Hunk]]], fuzz: int, *, merge: bool = False
) -> list[Patched]:
    """One run for all files. With `merge`, a hunk that fails is left between conflict markers."""
    results = [Patched(data) for data, _ in jobs]
    numbers = [number for number, (_, hunks) in enumerate(jobs) if hunks]
    if not numbers:
        return results
    with tempfile.TemporaryDirectory(prefix="hipship-") as scratch:
        text = []
        for number in numbers:
            data, hunks = jobs[number]
            Path(scratch, str(number)).write_bytes(data)
            text += [b"--- %d\n+++ %d\n" % (number, number), *map(Hunk.unified, hunks)]
        manner = "--merge=diff3" if merge else f"--fuzz={fuzz}"
        unset = ["env", "-u", "POSIXLY_CORRECT"] if "POSIXLY_CORRECT" in os.environ else []
        command = [*unset, *_PATCH, *_OUTPUT, *_BACKUP, manner]
        result = process.run(command, cwd=Path(scratch), stdin=b"".join(text))
        _read_report(result.stdout, results, merge)
        if not result.ok and (result.status != 1 or not any(each.failed for each in results)):
            raise failure("patch", result.output)
        for number in numbers:
            results[number].data = Path(scratch, str(number)).read_bytes()
    return results


def _read_report(output: str, results: list[Patched], merge: bool) -> None:
    if merge:
        # One line can say "merged at 3, NOT MERGED at 7-12".
        output = re.sub(r"(?m)^(Hunk #\d+ ).*(NOT MERGED)", r"\1\2", output)
    current = results[0]
    for line in _REPORT.finditer(output):
        if line["file"]:
            current = results[int(line["file"])]
        elif line["verdict"] != "succeeded":
            current.failed.append(int(line["hunk"]))
        if line["offset"]:
            current.offsets[int(line["hunk"])] = int(line["offset"])
        if line["fuzz"]:
            current.fuzz[int(line["hunk"])] = int(line["fuzz"])


def run_binary(data: bytes, binary: BinaryDiff) -> bytes | None:
    """None if the file is not the one that the patch was made for."""
    # To git, zeros mean no file; here both sides exist, and may be empty.
    empty = b"e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
    hashes = b"..".join(side if side.strip(b"0") else empty for side in binary.hashes.split(b".."))
    text = b"diff --git a/0 b/0\nindex %s 100644\nGIT binary patch\n%s" % (hashes, binary.payload)
    with tempfile.TemporaryDirectory(prefix="hipship-") as scratch:
        file = Path(scratch, "0")
        file.write_bytes(data)
        arguments = ["apply", *(["--reverse"] if binary.backwards else [])]
        result = Git(Path(scratch), is_ours=True).attempt(*arguments, stdin=text)
        return file.read_bytes() if result.ok else None
