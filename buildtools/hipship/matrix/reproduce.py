"""Building each cell a second time, to see that the bytes are the same."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from hipship.base import progress
from hipship.base.cache import Cache
from hipship.base.errors import StepFailedError
from hipship.matrix.build import Builder
from hipship.matrix.differences import differences
from hipship.matrix.outcome import BuildResult
from hipship.matrix.selection import Selection
from hipship.matrix.variants import SdkSelection, join_variants

# Conan builds in a folder of a random name, and dates its archives.
_UNCHECKED = "conan"
_MOST_SHOWN = 12


def check_reproducible(
    cache: Cache,
    selection: Selection,
    results: Sequence[BuildResult],
    builder_for: Callable[[Selection, Path], Builder],
) -> None:
    """Gives each result its `differences`, and an error if there are any."""
    if _UNCHECKED in selection.formats:
        progress.note("Conan archives differ from build to build by design: they are not checked")
    first = {each.id: each for each in results if not each.error and each.format_name != _UNCHECKED}
    if not first:
        return
    progress.note("building again, in other folders and without the caches")
    with cache.scratch() as output:
        for again in builder_for(_checked(selection), output).build(use_cache=False):
            if again.id in first:
                _compare(cache, first[again.id], again)


def _checked(selection: Selection) -> Selection:
    parts: dict[str, SdkSelection] = {}
    for name, part in selection.parts.items():
        variants = {
            variant: SdkSelection(own.archs, formats)
            for variant, own in part.by_variant.items()
            if (formats := [each for each in own.formats if each != _UNCHECKED])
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
