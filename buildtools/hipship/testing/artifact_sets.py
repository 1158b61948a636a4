"""The artifacts under test: one format's for one SDK, built just now or found in a directory."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath

from hipship.artifacts.manifest import (
    BinaryRecord,
    Manifest,
    PatchRecord,
    checked_manifest,
    manifest_of,
    read_manifest,
)
from hipship.build.cell import BuildResult
from hipship.build.universal import UniversalResult
from hipship.config.cells import PLAIN, Variant, cell_id, directory_name, is_cuda
from hipship.config.overrides import CellFacts, modes_for
from hipship.formats.base import Format, format_of, get_format
from hipship.patches.patch import Patch
from hipship.patches.series import patches_of
from hipship.plan.plan import forecast
from hipship.plan.selection import SdkSelection, Selection, make_part
from hipship.rocm.architectures import is_nvidia, runs_on, sort_archs
from hipship.sdk.base import Sdk
from hipship.util import progress
from hipship.util.errors import BadInputError, HipshipError
from hipship.util.files import PREVIOUS_BUILDS

# What is tested: one format's artifacts for one SDK, built just now or found in a folder.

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

    def facts(self, sdk: Sdk | None) -> CellFacts:
        """In the SDK where it is tested, if there is one."""
        name, rocm = (sdk.name, sdk.rocm) if sdk else (self.sdk, "")
        return CellFacts(name, rocm, self.format_name, self.archs, self.variant)


def records_of(patches: Sequence[Patch]) -> list[PatchRecord]:
    return [PatchRecord(name=patch.name, sha256=patch.sha256) for patch in patches]


def switched_features(selection: Selection, facts: CellFacts, sdk: Sdk | None) -> dict[str, bool]:
    """Return the features that a flag turned on or off, and that would be the other way without it.

    With no SDK to probe, a feature whose mode is `auto` counts as on.
    """
    config, switched = selection.recipe.config, {}
    for name in selection.flagged:
        feature = config.features[name]
        mode = modes_for(config, facts).get(name, feature.mode)
        is_usually_on = mode != "off"
        if mode == "auto" and feature.needs and sdk:
            is_usually_on = not sdk.why_no_package(feature.needs)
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
    files = [file for file in build.originals if build.cell.format.is_installable(file)]
    patches = build.cell.patches
    records = records_of(patches)
    libraries = _outermost_libraries(
        _binaries(
            build.cell.format,
            files,
            [read_manifest(manifest_of(f)).by_sdk()[build.target.name] for f in files],
        )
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
        switched=switched_features(selection, build.cell.facts, build.target.sdk),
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
    _refuse_twins(get_format(format_name), found.files)
    records = list(dict.fromkeys(patch for each in found.manifests for patch in each.patches))
    by_hash = {patch.sha256: patch for patch in series}
    patches = [by_hash[record.sha256] for record in records if record.sha256 in by_hash]
    if len(patches) < len(records):
        progress.note(f"{cell_id(sdk, format_name)} has other patches: tests get unpatched source")
        patches = []
    is_ours = len(found.manifests) == len(found.files)
    binaries = _binaries(get_format(format_name), found.files, found.manifests)
    archs = sort_archs(arch for binary in binaries for arch in binary.archs)
    libraries = _outermost_libraries(binaries)
    return ArtifactSet(sdk, format_name, found.files, archs, records, patches, libraries, is_ours)


def _refuse_twins(package_format: Format, files: Sequence[Path]) -> None:
    first_of_package: dict[str, Path] = {}
    for file in files:
        first = first_of_package.setdefault(package_format.package_name(file), file)
        if first != file:
            raise BadInputError(
                f"--artifacts: {first} and {file} are the same package",
                "Name one file, or give each SDK's files a folder such as rocm7.2.",
            )


def _binaries(
    package_format: Format, files: Sequence[Path], manifests: Sequence[Manifest]
) -> list[BinaryRecord]:
    """From the manifests if they tell all: reading a large library's symbols takes seconds."""
    listed = [binary for manifest in manifests for binary in manifest.binaries]
    if len(manifests) == len(files) and all(each.is_library is not None for each in listed):
        return listed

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
        for binary in package_format.read(file).binaries
    ]


def _outermost_libraries(binaries: Sequence[BinaryRecord]) -> list[str]:
    loaded_by_another = {soname for binary in binaries for soname in binary.needs}
    return [
        binary.path
        for binary in binaries
        if binary.is_library and PurePosixPath(binary.path).name not in loaded_by_another
    ]


# Artifacts that were built elsewhere, matched with the SDKs that they are for.


def read_given(
    place: Path,
    selection: Selection,
    *,
    named_sdks: bool,
    named_formats: bool,
    named_cells: bool,
    on: str | None,
) -> tuple[Selection, list[ArtifactSet]]:
    """What flags name must be there. Otherwise the folder decides SDKs and formats."""
    recipe = selection.recipe
    series = patches_of(recipe)
    subjects: dict[str, list[ArtifactSet]] = {}
    for (stated, format_name, variant), found in find_artifacts(place).items():
        if named_formats and format_name not in selection.formats:
            continue
        sdk = stated or _assumed_sdk(found.files[0], selection, on)
        if sdk not in recipe.sdks and not is_cuda(sdk) and not on:
            if named_sdks:
                continue
            raise BadInputError(
                f"{found.files[0]} is for ROCm {sdk}, and the recipe has no such SDK",
                "Name the runtime to test it in with --on.",
            )
        is_dropped = sdk not in selection.parts and (named_sdks or sdk in recipe.matrix_sdks)
        if not is_dropped and _is_wanted(variant, selection.parts.get(sdk)):
            subject = replace(given_subject(sdk, format_name, found, series), variant=variant)
            switched = _switched(subject, found, selection)
            subjects.setdefault(sdk, []).append(replace(subject, switched=switched))
    for sdk in (sdk for sdk in selection.parts if named_sdks or sdk in subjects):
        formats = [subject.format_name for subject in subjects.get(sdk, [])]
        lacking = [name for name in selection.parts[sdk].formats if name not in formats]
        if not formats or (named_formats and lacking):
            raise BadInputError(
                f"--artifacts: {place} has no {lacking[0]} for {directory_name(sdk)}",
                "To test artifacts in another SDK than their own, name it with --on.",
            )
    order = [sdk for sdk in dict.fromkeys([*selection.parts, *subjects]) if sdk in subjects]
    parts = {}
    for sdk in order:
        variants = list(dict.fromkeys(subject.variant for subject in subjects[sdk]))
        parts[sdk] = make_part(variants, partial(_part, sdk, subjects[sdk], selection, named_cells))
    kept = {sdk: part for sdk, part in parts.items() if part}
    if not kept:
        raise BadInputError(f"--artifacts: nothing in {place} is for the chosen cells")
    return replace(selection, parts=kept), [each for sdk in kept for each in subjects[sdk]]


def _switched(subject: ArtifactSet, found: FoundFiles, selection: Selection) -> dict[str, bool]:
    """Here --with and --without say how the artifacts were built, so the manifests must agree."""
    for name in selection.flagged:
        built = {manifest.features.get(name, False) for manifest in found.manifests}
        if selection.modes[name] == "off" and True in built:
            problem = f"{found.files[0]} was built with it"
            raise BadInputError(f"--without {name} can't change what --artifacts gives: {problem}")
        if selection.modes[name] == "on" and built != {True}:
            problem = f"no manifest says that {found.files[0]} was built with it"
            raise BadInputError(f"--with {name} can't change what --artifacts gives: {problem}")
    spec = selection.recipe.sdks.get(subject.sdk)
    facts = replace(subject.facts(None), rocm=spec.rocm if spec else "")
    return switched_features(selection, facts, None)


def _is_wanted(variant: Variant, part: SdkSelection | None) -> bool:
    return not part or not part.variants or any(each.covers(variant) for each in part.variants)


def _assumed_sdk(file: Path, selection: Selection, on: str | None) -> str:
    if len(selection.parts) == 1:
        return next(iter(selection.parts))
    if on in selection.recipe.sdks:
        return str(on)
    raise BadInputError(f"nothing says which ROCm {file} is for", "Name one with --rocm.")


def _part(
    sdk: str,
    subjects: Sequence[ArtifactSet],
    selection: Selection,
    named_cells: bool,
    variant: Variant,
) -> SdkSelection:
    """Others' artifacts must have the recipe's architectures. Ours may be narrower on purpose."""
    subjects = [subject for subject in subjects if variant.covers(subject.variant)]
    formats = [subject.format_name for subject in subjects]
    held = [arch for arch in subjects[0].archs if is_nvidia(arch) == is_cuda(sdk)]
    if sdk in selection.parts:
        part = selection.parts[sdk]
        asked, doubtful = part.variants.get(variant, part).archs, forecast(sdk, selection).left_out
    else:
        others = (arch for part in selection.parts.values() for arch in part.archs)
        asked, doubtful = list(dict.fromkeys(a for a in others if is_nvidia(a) == is_cuda(sdk))), []
        asked = asked if asked or selection.archs_are_required else held
    if selection.archs_are_required or named_cells:
        return SdkSelection(asked, formats)
    is_ours = all(subject.has_manifest for subject in subjects)
    absent = [arch for arch in asked if not any(runs_on(code, arch) for code in held)]
    if left_out := [arch for arch in absent if is_ours or arch in doubtful]:
        progress.note(f"{directory_name(sdk)} was not built for {', '.join(left_out)}: left out")
    return SdkSelection([arch for arch in asked if arch not in left_out] or held, formats)
