"""The source, builds and SDKs, as lines of a journal."""

from collections.abc import Sequence
from pathlib import Path

from hipship.build.cell import BuildResult
from hipship.config.loader import Recipe
from hipship.patches.series import patches_of
from hipship.sdk.base import Sdk
from hipship.testing.artifact_sets import ArtifactSet, records_of
from hipship.testing.journal import (
    BuildRecord,
    Journal,
    RunRecord,
    SdkRecord,
    SourceRecord,
    tail_of,
)
from hipship.util.files import digest_of
from hipship.util.source_tree import Tree


def source_record(recipe: Recipe, source: Tree) -> SourceRecord:
    series = patches_of(recipe)
    return SourceRecord(digest=digest_of([source.digest, [patch.sha256 for patch in series]]))


def given_record(subject: ArtifactSet) -> BuildRecord:
    return BuildRecord(
        id=subject.id,
        rocm=subject.sdk,
        status="given",
        archs=list(subject.archs),
        patches=list(subject.patch_records),
    )


def build_record(build: BuildResult) -> BuildRecord:
    error, cell = build.error, build.cell
    return BuildRecord(
        id=build.id,
        rocm=build.target.name,
        status=build.status,
        archs=cell.archs if cell else build.target.archs,
        patches=records_of(cell.patches if cell else []),
        reason=error.message if error else "",
        log_tail=tail_of([error.log]) if error and error.log else "",
        seconds=round(build.seconds, 2),
    )


def sdk_record(name: str, sdk: Sdk | None) -> SdkRecord:
    return SdkRecord(name=name, packages=sdk.versions if sdk else {})


def save_builds(results: Path, package: str, builds: Sequence[BuildResult]) -> None:
    journal = Journal(results, RunRecord(package=package))
    for target in {each.name: each for build in builds for each in build.targets}.values():
        journal.add(sdk_record(target.name, target.sdk))
    for build in builds:
        journal.add(build_record(build))
