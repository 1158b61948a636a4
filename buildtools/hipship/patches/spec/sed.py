"""Trying a `sed -i` of %prep on copies, to see whether it still changes anything."""

import fnmatch
import posixpath
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hipship.base import process
from hipship.base.findings import Severity
from hipship.patches.findings import PatchFinding, listed
from hipship.patches.snapshot import FileEntry, Snapshot
from hipship.patches.spec.shell import Word
from hipship.patches.targets import why_unsafe

_SECONDS = "20"
_REMEDY = "Upstream has changed: mend the expression, or drop the command."


@dataclass(frozen=True)
class Sed:
    spec: str
    line: int | None
    text: str
    flags: Sequence[str] = ()
    scripts: Sequence[str] = ()
    # Relative to the tree. In a glob, `**/` stands for what `find` walks through.
    files: Sequence[Word] = ()
    # Why only a real %prep could tell.
    doubt: str = ""
    # Earlier commands may have brought files that the tree lacks.
    after_unpacking: bool = False


def run_sed(sed: Sed, tree: Snapshot) -> tuple[Snapshot, list[PatchFinding]]:
    def finding(
        code: str,
        severity: Severity,
        problem: str,
        remedy: str = _REMEDY,
    ) -> PatchFinding:
        message = f"{sed.spec}:{sed.line or '%prep'}: `{sed.text[:120]}` {problem}"
        return PatchFinding(code, severity, message, remedy, file=sed.spec, line=sed.line)

    def unchecked(why: str) -> tuple[Snapshot, list[PatchFinding]]:
        return tree, [
            finding("sed-unchecked", "note", f"was not tried: {why}", "Check it by hand.")
        ]

    if sed.doubt:
        return unchecked(sed.doubt)
    matches = {word.text: dict(_entries(word, tree)) for word in sed.files}
    if missing := [name for name, found in matches.items() if not found]:
        if sed.after_unpacking:
            return unchecked(f"the tree lacks {listed(missing)}, which %prep may bring")
        return tree, [finding("sed-no-file", "error", f"names no file: {listed(missing)}")]
    before = {name: entry for found in matches.values() for name, entry in found.items()}
    after = _edited(sed, sed.scripts, before)
    if isinstance(after, str):
        return unchecked(after)
    if after == before:
        return tree, [finding("sed-no-effect", "warning", "changes nothing")]
    idle = [
        word.text for word in sed.files if all(after[n] == before[n] for n in matches[word.text])
    ]
    problems = [f"changes nothing in {listed(idle)}"] if idle else []
    for index, script in enumerate(sed.scripts if len(sed.scripts) > 1 else ()):
        if _edited(sed, [*sed.scripts[:index], *sed.scripts[index + 1 :]], before) == after:
            problems.append(f"changes nothing by its expression {script!r}")
    return tree.changed(after), [finding("sed-no-effect", "warning", each) for each in problems]


def _entries(word: Word, tree: Snapshot) -> Iterator[tuple[str, FileEntry]]:
    names = [word.text]
    if word.is_glob:
        patterns = [pattern.split("/") for pattern in _without_braces(word.text)]
        names = [n for n in tree.names if any(_fits(n.split("/"), each) for each in patterns)]
    for name in names:
        if not why_unsafe(name) and (entry := tree.get(name)):
            yield name, entry


def _without_braces(pattern: str) -> list[str]:
    choice = re.search(r"\{([^{}]*,[^{}]*)\}", pattern)
    if not choice:
        return [posixpath.normpath(pattern)]
    head, tail = pattern[: choice.start()], pattern[choice.end() :]
    return [each for part in choice[1].split(",") for each in _without_braces(head + part + tail)]


def _fits(parts: list[str], pattern: list[str]) -> bool:
    if pattern[:1] == ["**"]:
        return fnmatch.fnmatchcase(parts[-1], pattern[-1]) if parts else False
    if not parts or not pattern:
        return parts == pattern
    return fnmatch.fnmatchcase(parts[0], pattern[0]) and _fits(parts[1:], pattern[1:])


def _edited(
    sed: Sed, scripts: Sequence[str], files: dict[str, FileEntry]
) -> dict[str, FileEntry] | str:
    """The files afterwards, or sed's complaint. Its sandbox refuses to run, read or write."""
    with tempfile.TemporaryDirectory(prefix="hipship-") as scratch:
        copies = {name: Path(scratch, str(number)) for number, name in enumerate(files)}
        for name, copy in copies.items():
            copy.write_bytes(files[name].data)
        command = ["timeout", _SECONDS, "sed", "--sandbox", "--in-place", *sed.flags]
        command += [f"--expression={script}" for script in scripts]
        result = process.run(
            [*command, *(copy.name for copy in copies.values())], cwd=Path(scratch)
        )
        if not result.ok:
            return result.output.partition("\n")[0] or f"it ran for over {_SECONDS} seconds"
        return {
            name: FileEntry(copy.read_bytes(), files[name].mode) for name, copy in copies.items()
        }
