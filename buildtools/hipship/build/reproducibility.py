"""Builds each cell a second time, and says where the bytes differ."""

import hashlib
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hipship.binary.archives import open_archive
from hipship.binary.elf import Elf
from hipship.binary.model import FormatError
from hipship.binary.streams import CHUNK, Region
from hipship.build.builder import Builder
from hipship.build.cell import BuildResult, Difference
from hipship.formats.base import get_format
from hipship.plan.selection import SdkSelection, Selection, join_variants
from hipship.util import progress
from hipship.util.cache import Cache
from hipship.util.errors import StepFailedError
from hipship.util.files import sha256_of

# Where two builds of one cell differ.

_WHOLE = ""
# The type of a section that takes no room in the file.
_NO_BITS = 8


@dataclass(frozen=True)
class _Member:
    digest: str
    # Of an ELF file, each section's digest.
    sections: Mapping[str, str]


def differences(first: Sequence[Path], second: Sequence[Path]) -> list[Difference]:
    ours, theirs = ({file.name: file for file in files} for files in (first, second))
    found = []
    for name in sorted(ours.keys() | theirs.keys()):
        if name not in ours or name not in theirs:
            found.append(Difference(name, _WHOLE, _only_in(name in ours)))
        elif sha256_of(ours[name]) != sha256_of(theirs[name]):
            found += [Difference(name, *each) for each in _inside(ours[name], theirs[name])]
    return found


def _inside(first: Path, second: Path) -> list[tuple[str, str]]:
    ours, theirs = dict(_members(first)), dict(_members(second))
    found = []
    for name in sorted(ours.keys() | theirs.keys()):
        if name not in ours or name not in theirs:
            found.append((name, _only_in(name in ours)))
        elif ours[name] != theirs[name]:
            one, other = ours[name].sections, theirs[name].sections
            sections = [each for each in {**one, **other} if one.get(each) != other.get(each)]
            found.append((name, f"sections {', '.join(sections)}" if sections else "contents"))
    if not ours and not theirs:
        return [(_WHOLE, "contents")]
    return found or [(_WHOLE, "the same files, but other dates, modes, links, order or headers")]


def _only_in(is_first: bool) -> str:
    return f"only in the {'first' if is_first else 'second'} build"


def _members(file: Path) -> Iterator[tuple[str, _Member]]:
    with file.open("rb") as stream:
        archive = open_archive(file.name, Region.of_file(stream))
        for member in archive.members if archive else ():
            data = member.data or Region.of_bytes(b"")
            yield member.name, _Member(_digest(data), _sections(data))


def _sections(data: Region) -> dict[str, str]:
    if data.peek(4) != b"\x7fELF":
        return {}
    try:
        elf = Elf(data)
        sections = (each for each in elf.sections if each.name and each.type != _NO_BITS)
        return {each.name: _digest(elf.contents(each)) for each in sections}
    except FormatError:
        # A source package may hold a broken file on purpose. Its digest still shows a change.
        return {}


def _digest(data: Region) -> str:
    digest = hashlib.sha256()
    for offset in range(0, data.size, CHUNK):
        digest.update(data.peek(CHUNK, offset))
    return digest.hexdigest()


# Building each cell a second time, to see that the bytes are the same.

_MOST_SHOWN = 12


def check_reproducible(
    cache: Cache,
    selection: Selection,
    results: Sequence[BuildResult],
    builder_for: Callable[[Selection, Path], Builder],
) -> None:
    """Gives each result its `differences`, and an error if there are any."""
    unchecked = [name for name in selection.formats if get_format(name).why_not_reproducible]
    for name in unchecked:
        progress.note(f"{get_format(name).why_not_reproducible}: they are not checked")
    first = {
        each.id: each for each in results if not each.error and each.format_name not in unchecked
    }
    if not first:
        return
    progress.note("building again, in other folders and without the caches")
    with cache.scratch() as output:
        for again in builder_for(_without(selection, unchecked), output).build(use_cache=False):
            if again.id in first:
                _compare(cache, first[again.id], again)


def _without(selection: Selection, unchecked: Collection[str]) -> Selection:
    parts: dict[str, SdkSelection] = {}
    for name, part in selection.parts.items():
        variants = {
            variant: SdkSelection(own.archs, formats)
            for variant, own in part.by_variant.items()
            if (formats := [each for each in own.formats if each not in unchecked])
        }
        parts |= {name: join_variants(variants)} if variants else {}
    return replace(selection, parts=parts)


def _compare(cache: Cache, first: BuildResult, again: BuildResult) -> None:
    first.seconds += again.seconds
    if error := again.error:
        first.error = StepFailedError(f"the second build: {error.message}", error.remedy, error.log)
        return
    assert first.cell
    assert again.cell
    if first.cell.source.digest != again.cell.source.digest:
        first.error = StepFailedError("the source was edited between the builds", "Run again.")
        return
    first.differences = differences(first.artifacts, again.artifacts)
    if not first.differences:
        return
    kept = cache.directory("logs", f"{first.cell.log_name}-again")
    for file in again.artifacts:
        shutil.copyfile(file, kept / file.name)
    lines = [f"  {each}" for each in first.differences[:_MOST_SHOWN]]
    lines += [f"  and {len(more)} more" for more in [first.differences[_MOST_SHOWN:]] if more]
    first.error = StepFailedError(
        "\n".join(["a second build gives other bytes", *lines]),
        f"Look for a date, a random name or an unsorted list. The second build is in {kept}, "
        "for diffoscope.",
    )
