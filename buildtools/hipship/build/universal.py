"""Prepares the merge of several SDKs' builds into one artifact, such as the universal wheel."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from hipship.build.cell import BuildResult, PreparedCell
from hipship.plan.plan import BuildCell
from hipship.rocm.architectures import sort_archs
from hipship.util.errors import BadInputError


@dataclass(frozen=True, kw_only=True)
class UniversalCell(PreparedCell):
    # Each SDK's cell with its artifacts. The newest ROCm comes last.
    built_parts: Sequence[tuple[PreparedCell, Sequence[Path]]]

    def _key_inputs(self) -> dict[str, object]:
        return {
            "cell": str(self.id),
            "parts": [cell.key for cell, _ in self.built_parts],
            "rules": self.recipe.config.wheel.model_dump(include={"per_sdk", "any_sdk"}),
        }


def prepare_merged(cell: BuildCell, parts: Sequence[BuildResult]) -> BuildResult:
    """Return a pending result for merging per-SDK builds (`parts`), or a failed build's error.

    It counts the time and compiled files of builds made only for the merge, which aren't reported.
    """
    hidden = [part for part in parts if not part.cell.is_requested]
    result = BuildResult(
        cell,
        compiled=sorted({file for part in hidden for file in part.compiled}),
        seconds=sum(part.seconds for part in hidden),
        parts=parts,
    )
    built = []
    for part in parts:
        if error := part.error:
            if not part.cell.is_requested:
                error = copy.copy(error)
                error.message = f"{part.id}: {error.message}"
            return replace(result, error=error)
        assert part.prepared
        # With --no-cache, only the copies in the output directory are left.
        files = part.originals if part.originals[0].exists() else part.artifacts
        built.append((part.prepared, files))
    built.sort(key=lambda pair: Version(pair[0].rocm))
    cells = [prepared for prepared, _ in built]
    newest = cells[-1]
    prepared = UniversalCell.of(
        cell,
        archs=sort_archs(arch for part in cells for arch in part.archs),
        patches=list({patch.name: patch for part in cells for patch in part.patches}.values()),
        sdk=newest.sdk,
        source=newest.source,
        inputs=newest.inputs,
        epoch=newest.epoch,
        built_parts=built,
    )
    if len({part.source.digest for part in cells}) > 1:
        changed = BadInputError("the source changed during the build", "Run it again.")
        return replace(result, prepared=prepared, error=changed)
    return replace(result, prepared=prepared)
