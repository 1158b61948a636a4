"""What is tested: one format's artifacts for one SDK, built just now or found in a folder."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from hipship.base import progress
from hipship.base.errors import BadInputError, HipshipError
from hipship.base.files import PREVIOUS_BUILDS
from hipship.formats.kinds import format_of, package_of
from hipship.matrix.manifest import (
    BinaryRecord,
    Manifest,
    PatchRecord,
    checked_manifest,
    manifest_of,
    read_manifest,
)
from hipship.matrix.outcome import BuildResult
from hipship.matrix.selection import Selection
from hipship.matrix.universal import UniversalResult
from hipship.patches.patch import Patch
from hipship.recipe.axes import PLAIN, Variant
from hipship.recipe.cells import cell_id
from hipship.recipe.settings import CellFacts, modes_for
from hipship.rocm.architectures import sort_archs
from hipship.sdk.probe import why_no_package
from hipship.sdk.toolbox import Toolbox

_SDK_IN_DIRECTORY = re.compile(r"^(?:rocm(\d.*)|(cuda\d[\d.]*))$")
_SDK_IN_VERSION = re.compile(r"[+~.-](?:rocm(\d+\.\d+)|(cuda\d+))")


@dataclass(frozen=True, eq=False)
class ArtifactSet:
    sdk: str
    format_name: str
    files: Sequence[Path] = ()
    # Empty if no GPU code was found, which a project that compiles at run time need not have.
    archs: Sequence[str] = ()
    # As its manifests name them, and as they are applied to the source that tests get.
    patch_records: Sequence[PatchRecord] = ()
    patches: Sequence[Patch] = ()
    # Those that no other binary of it loads.
    libraries: Sequence[str] = ()
    has_manifest: bool = True
    error: HipshipError | None = None
    variant: Variant = PLAIN
    # The features that --with turned on and --without off, where that changed them.
    switched: Mapping[str, bool] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return cell_id(self.sdk, self.format_name, self.variant)

    def facts(self, toolbox: Toolbox | None) -> CellFacts:
        """In the SDK where it is tested, if there is one."""
        name, rocm = (toolbox.sdk.name, toolbox.sdk.rocm) if toolbox else (self.sdk, "")
        return CellFacts(name, rocm, self.format_name, self.archs, self.variant)


def records_of(patches: Sequence[Patch]) -> list[PatchRecord]:
    return [PatchRecord(name=patch.name, sha256=patch.sha256) for patch in patches]


def switched_features(
    selection: Selection, facts: CellFacts, toolbox: Toolbox | None
) -> dict[str, bool]:
    """Return the features that a flag turned on or off, and that would be the other way without it.

    With no toolbox to probe, a feature whose mode is `auto` counts as on.
    """
    config, switched = selection.recipe.config, {}
    for name in selection.flagged:
        feature = config.features[name]
        mode = modes_for(config, facts).get(name, feature.mode)
        is_usually_on = mode != "off"
        if mode == "auto" and feature.needs and toolbox:
            is_usually_on = not why_no_package(toolbox.cache, toolbox.sdk, feature.needs)
        if is_usually_on != (selection.modes[name] == "on"):
            switched[name] = not is_usually_on
    return switched


def subjects_of(build: BuildResult, selection: Selection) -> list[ArtifactSet]:
    """The universal wheel is tested in each of its SDKs."""
    if not isinstance(build, UniversalResult):
        return [_subject_of(build, selection)]
    return [
        _subject_of(replace(build, target=each.target, cell=each.cell), selection)
        for each in build.shares
    ]


def _subject_of(build: BuildResult, selection: Selection) -> ArtifactSet:
    if build.error or not build.cell:
        return ArtifactSet(
            build.target.name, build.format_name, error=build.error, variant=build.target.variant
        )
    files = [file for file in build.originals if format_of(file)]
    patches = build.cell.patches
    records = records_of(patches)
    libraries = _outermost_libraries(
        _binaries(files, [read_manifest(manifest_of(f)).by_sdk()[build.target.name] for f in files])
    )
    return ArtifactSet(
        build.target.name,
        build.format_name,
        files,
        build.cell.archs,
        records,
        patches,
        libraries,
        variant=build.target.variant,
        switched=switched_features(selection, build.cell.facts, build.target.toolbox),
    )


@dataclass
class FoundFiles:
    files: list[Path] = field(default_factory=list)
    manifests: list[Manifest] = field(default_factory=list)


def find_artifacts(place: Path) -> dict[tuple[str | None, str, Variant], FoundFiles]:
    """By SDK, format and variant. The SDK is the manifest's, folder's or version's."""
    if not place.exists():
        raise BadInputError(f"--artifacts: {place} does not exist")
    found: dict[tuple[str | None, str, Variant], FoundFiles] = {}
    for file in sorted(place.absolute().rglob("*")) if place.is_dir() else [place.absolute()]:
        if place.is_dir() and PREVIOUS_BUILDS in file.relative_to(place.absolute()).parts:
            continue
        if (kind := format_of(file)) and file.is_file() and not file.name.startswith("._"):
            whole = checked_manifest(file)
            format_name = whole.format if whole and whole.parts else kind
            for manifest in whole.by_sdk().values() if whole else [None]:
                sdk = manifest.sdk.name if manifest else next(_hints(file), None)
                variant = Variant.of_cell(manifest.cell) if manifest else PLAIN
                entry = found.setdefault((sdk, format_name, variant), FoundFiles())
                entry.files.append(file)
                entry.manifests += [manifest] if manifest else []
    if not found:
        raise BadInputError(
            f"--artifacts: there is no wheel or .deb, and no RPM or .conan.tgz in {place}"
        )
    return found


def _hints(file: Path) -> Iterator[str]:
    for match in (_SDK_IN_DIRECTORY.search(file.parent.name), _SDK_IN_VERSION.search(file.name)):
        if match:
            yield match[1] or match[2]


def given_subject(
    sdk: str, format_name: str, found: FoundFiles, series: Sequence[Patch]
) -> ArtifactSet:
    _refuse_twins(found.files)
    records = list(dict.fromkeys(patch for each in found.manifests for patch in each.patches))
    by_hash = {patch.sha256: patch for patch in series}
    patches = [by_hash[record.sha256] for record in records if record.sha256 in by_hash]
    if len(patches) < len(records):
        progress.note(f"{cell_id(sdk, format_name)} has other patches: tests get unpatched source")
        patches = []
    is_ours = len(found.manifests) == len(found.files)
    binaries = _binaries(found.files, found.manifests)
    archs = sort_archs(arch for binary in binaries for arch in binary.archs)
    libraries = _outermost_libraries(binaries)
    return ArtifactSet(sdk, format_name, found.files, archs, records, patches, libraries, is_ours)


def _refuse_twins(files: Sequence[Path]) -> None:
    first_of_package: dict[str, Path] = {}
    for file in files:
        first = first_of_package.setdefault(package_of(file), file)
        if first != file:
            raise BadInputError(
                f"--artifacts: {first} and {file} are the same package",
                "Name one file, or give each SDK's files a folder such as rocm7.2.",
            )


def _binaries(files: Sequence[Path], manifests: Sequence[Manifest]) -> list[BinaryRecord]:
    """From the manifests if they tell all: reading a large library's symbols takes seconds."""
    listed = [binary for manifest in manifests for binary in manifest.binaries]
    if len(manifests) == len(files) and all(each.is_library is not None for each in listed):
        return listed
    from hipship.formats.contents import read_installable  # Slow to import.

    return [
        BinaryRecord(
            path=binary.path,
            archs=sort_archs(arch for each in (*binary.bundles, *binary.fatbins) for arch in each),
            needs=list(binary.needs),
            is_library=binary.is_library,
            loads_on_amd_rocm=None,
            amd_sonames={},
        )
        for file in files
        for binary in read_installable(file).binaries
    ]


def _outermost_libraries(binaries: Sequence[BinaryRecord]) -> list[str]:
    loaded_by_another = {soname for binary in binaries for soname in binary.needs}
    return [
        binary.path
        for binary in binaries
        if binary.is_library and PurePosixPath(binary.path).name not in loaded_by_another
    ]
