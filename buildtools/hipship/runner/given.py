"""Artifacts that were built elsewhere, matched with the SDKs that they are for."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from hipship.base import progress
from hipship.base.errors import BadInputError
from hipship.matrix.plan import forecast
from hipship.matrix.selection import Selection
from hipship.matrix.variants import SdkSelection, make_part
from hipship.patches.series import patches_of
from hipship.recipe.axes import Variant
from hipship.recipe.cells import directory_name, is_cuda
from hipship.rocm.architectures import is_nvidia, runs_on
from hipship.runner.subjects import (
    ArtifactSet,
    FoundFiles,
    find_artifacts,
    given_subject,
    switched_features,
)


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
