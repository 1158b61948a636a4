"""Builds each cell a second time, and says where the bytes differ."""

import hashlib
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hipship.binary.archives import open_archive
from hipship.binary.elf import MAGIC, NOBITS, Elf
from hipship.binary.model import FormatError
from hipship.binary.streams import CHUNK, Region
from hipship.build.builder import Builder
from hipship.build.cell import BuildResult, Difference
from hipship.formats.base import get_format
from hipship.plan.selection import Selection
from hipship.util import progress
from hipship.util.cache import PREFIX, Cache
from hipship.util.errors import StepFailedError
from hipship.util.files import sha256_of

_MAX_SHOWN = 12
_WHOLE_ARTIFACT = ""


@dataclass(frozen=True)
class _MemberHashes:
    whole: str
    # For an ELF file, the hash of each section.
    sections: Mapping[str, str]


def check_reproducible(
    cache: Cache,
    selection: Selection,
    results: Sequence[BuildResult],
    builder_for: Callable[[Selection, Path], Builder],
) -> list[BuildResult]:
    """Build again. Return the results with their `differences`, and an error if there are any."""
    unchecked = [name for name in selection.formats if get_format(name).why_not_reproducible]
    for name in unchecked:
        progress.note(f"{get_format(name).why_not_reproducible}: they are not checked")
    by_id = {result.id: result for result in results}
    if all(result.error or result.cell.format_name in unchecked for result in results):
        return list(results)
    progress.note("building again, in other directories and without the caches")
    with cache.scratch() as output:
        builder = builder_for(selection.without_formats(unchecked), output)
        for second in builder.build(use_cache=False):
            if (first := by_id.get(second.id)) and not first.error:
                by_id[first.id] = _compare(cache, first, second)
    return list(by_id.values())


def _compare(cache: Cache, first: BuildResult, second: BuildResult) -> BuildResult:
    result = replace(first, seconds=first.seconds + second.seconds)
    if error := second.error:
        error = StepFailedError(f"the second build: {error.message}", error.remedy, error.log)
        return replace(result, error=error)
    assert first.prepared
    assert second.prepared
    if first.prepared.source.digest != second.prepared.source.digest:
        error = StepFailedError("the source was edited between the builds", "Run again.")
        return replace(result, error=error)
    if found := differences(first.artifacts, second.artifacts):
        kept = cache.directory("logs", f"{PREFIX}{first.prepared.log_name}-again")
        for file in second.artifacts:
            shutil.copyfile(file, kept / file.name)
        lines = ["a second build gives other bytes", *map(str, found[:_MAX_SHOWN])]
        if len(found) > _MAX_SHOWN:
            lines.append(f"and {len(found) - _MAX_SHOWN} more")
        error = StepFailedError(
            "\n  ".join(lines),
            f"Look for a date, a random name or an unsorted list. The second build is in {kept}, "
            "for diffoscope.",
        )
    return replace(result, differences=found, error=error)


def differences(first: Sequence[Path], second: Sequence[Path]) -> list[Difference]:
    """Return where two builds' artifacts differ, down to the sections of ELF files."""
    ours, theirs = ({file.name: file for file in files} for files in (first, second))
    found = []
    for name in sorted(ours.keys() | theirs.keys()):
        if name not in ours or name not in theirs:
            found.append(Difference(name, _WHOLE_ARTIFACT, _only_in(name in ours)))
        elif sha256_of(ours[name]) != sha256_of(theirs[name]):
            found += _differences_inside(ours[name], theirs[name])
    return found


def _differences_inside(first: Path, second: Path) -> list[Difference]:
    ours, theirs = dict(_hash_members(first)), dict(_hash_members(second))
    if not ours and not theirs:
        return [Difference(first.name, _WHOLE_ARTIFACT, "contents")]
    found = []
    for name in sorted(ours.keys() | theirs.keys()):
        if name not in ours or name not in theirs:
            found.append(Difference(first.name, name, _only_in(name in ours)))
        elif ours[name] != theirs[name]:
            one, other = ours[name].sections, theirs[name].sections
            changed = [key for key in {**one, **other} if one.get(key) != other.get(key)]
            what = f"sections {', '.join(changed)}" if changed else "contents"
            found.append(Difference(first.name, name, what))
    metadata = "the same files, but other dates, modes, links, order or headers"
    return found or [Difference(first.name, _WHOLE_ARTIFACT, metadata)]


def _only_in(is_first: bool) -> str:
    return f"only in the {'first' if is_first else 'second'} build"


def _hash_members(file: Path) -> Iterator[tuple[str, _MemberHashes]]:
    with file.open("rb") as stream:
        archive = open_archive(file.name, Region.of_file(stream))
        for member in archive.members if archive else ():
            data = member.data or Region.of_bytes(b"")
            yield member.name, _MemberHashes(_hash(data), _hash_sections(data))


def _hash_sections(data: Region) -> dict[str, str]:
    if data.peek(len(MAGIC)) != MAGIC:
        return {}
    try:
        elf = Elf(data)
        stored = [section for section in elf.sections if section.type != NOBITS]
        return {section.name: _hash(elf.contents(section)) for section in stored if section.name}
    except FormatError:
        # A source package may hold a broken file on purpose. Its hash still shows a change.
        return {}


def _hash(data: Region) -> str:
    digest = hashlib.sha256()
    for offset in range(0, data.size, CHUNK):
        digest.update(data.peek(CHUNK, offset))
    return digest.hexdigest()
