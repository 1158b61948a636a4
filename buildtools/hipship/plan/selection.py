"""Selects cells from the recipe's matrix by its rules, a tier and flags."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from hipship.config.cells import (
    PLAIN,
    Variant,
    cell_id,
    is_cuda,
    matches,
    parse_cuda_names,
    replace_axes,
    split_cell_id,
    variants_of,
)
from hipship.config.loader import Recipe, parse_sdk_names
from hipship.config.model import EVENT_TIERS, RecipeFile, Tier
from hipship.config.overrides import CellFacts, modes_for
from hipship.formats.base import get_format
from hipship.registry import UNIVERSAL, parse_formats, per_sdk_formats
from hipship.rocm.architectures import is_nvidia, parse_archs, split_list
from hipship.util import progress
from hipship.util.errors import BadInputError, unknown

# One SDK's part of the matrix, taken apart by the further axes and by overridden features.


@dataclass(frozen=True)
class SdkSelection:
    """What is asked of one SDK."""

    archs: list[str]
    formats: list[str]
    # What rules leave of each variant. Empty if there are no axes.
    variants: Mapping[Variant, "SdkSelection"] = field(default_factory=dict)

    @property
    def by_variant(self) -> Mapping[Variant, "SdkSelection"]:
        """The test cells: each variant with its architectures."""
        return self.variants or {PLAIN: self}


@dataclass(frozen=True)
class Slice:
    """Build cells that differ in their format alone."""

    variant: Variant
    archs: list[str]
    formats: list[str]
    # Those that overrides set.
    modes: dict[str, str]


def make_part(
    variants: Iterable[Variant], part_for: Callable[[Variant], SdkSelection]
) -> SdkSelection | None:
    parts: dict[Variant, SdkSelection] = {}
    for variant in variants:
        part = part_for(variant)
        if part.archs and part.formats:
            # Without a wheel, nothing is left that depends on Python or PyTorch.
            taken = max(
                (variant.for_format(name) for name in part.formats), key=lambda v: len(v.values)
            )
            parts[taken] = _union([part, parts.get(taken, part)])
    needed = {
        variant: part
        for variant, part in parts.items()
        if not any(other != variant and other.covers(variant) for other in parts)
    }
    return join_variants(needed) if needed else None


def join_variants(parts: Mapping[Variant, SdkSelection]) -> SdkSelection:
    whole = _union(list(parts.values()))
    return whole if list(parts) == [PLAIN] else SdkSelection(whole.archs, whole.formats, parts)


def slices_of(part: SdkSelection, config: RecipeFile, sdk: str, rocm: str) -> list[Slice]:
    shares: dict[tuple[Variant, str], list[SdkSelection]] = {}
    for variant, own in part.by_variant.items():
        for name in own.formats:
            shares.setdefault((variant.for_format(name), name), []).append(own)
    slices: list[Slice] = []
    for (variant, name), users in shares.items():
        archs = _union(users).archs
        modes = modes_for(config, CellFacts(sdk, rocm, name, archs, variant))
        alike = (s for s in slices if (s.variant, s.archs, s.modes) == (variant, archs, modes))
        if found := next(alike, None):
            found.formats.append(name)
        else:
            slices.append(Slice(variant, archs, [name], modes))
    return sorted(slices, key=lambda each: part.formats.index(each.formats[0]))


def _union(parts: list[SdkSelection]) -> SdkSelection:
    return SdkSelection(
        list(dict.fromkeys(arch for part in parts for arch in part.archs)),
        list(dict.fromkeys(name for part in parts for name in part.formats)),
    )


# The recipe's matrix, with its rules, and the lists that a tier or flags replace.


@dataclass(frozen=True)
class Selection:
    recipe: Recipe
    # By the name of a ROCm SDK or a CUDA toolkit.
    parts: dict[str, SdkSelection]
    # An SDK leaves out a recipe's architecture that it lacks, but not one that a flag asks for.
    archs_are_required: bool
    modes: dict[str, str]
    tier: Tier
    # The features that flags name, which no override changes.
    flagged: Collection[str] = ()

    @property
    def sdks(self) -> list[str]:
        """ROCm's alone."""
        return [name for name in self.parts if not is_cuda(name)]

    @property
    def formats(self) -> list[str]:
        return list(dict.fromkeys(name for part in self.parts.values() for name in part.formats))

    def only(self, sdks: Collection[str]) -> "Selection":
        return replace(self, parts={name: self.parts[name] for name in self.parts if name in sdks})

    def only_variants(self, wanted: Collection[tuple[str, Variant]]) -> "Selection":
        kept = {
            name: {each: own for each, own in part.by_variant.items() if (name, each) in wanted}
            for name, part in self.parts.items()
        }
        return replace(self, parts={name: join_variants(kept[name]) for name in kept if kept[name]})


def select(
    recipe: Recipe,
    *,
    rocm: Sequence[str] = (),
    arch: Sequence[str] = (),
    formats: Sequence[str] = (),
    enable: Sequence[str] = (),
    disable: Sequence[str] = (),
    cuda: Sequence[str] = (),
    tier: str | None = None,
    only: Sequence[str] = (),
    axes: Sequence[str] = (),
) -> Selection:
    def parse_features(values: Sequence[str]) -> list[str]:
        names = split_list(values)
        for name in names:
            if name not in recipe.config.features:
                raise ValueError(
                    f"{unknown('feature', name, recipe.config.features)} ({recipe.file})"
                )
        return names

    on = parse_flag("--with", enable, parse_features)
    off = parse_flag("--without", disable, parse_features)
    if both := set(on) & set(off):
        raise BadInputError(f"{min(both)} is given to both --with and --without")
    modes: dict[str, str] = {name: feature.mode for name, feature in recipe.config.features.items()}
    sdks = parse_flag("--rocm", rocm, lambda values: parse_sdk_names(values, recipe.sdks))
    sdks += parse_flag("--cuda", cuda, parse_cuda_names)
    archs, chosen = parse_flag("--arch", arch, parse_archs), _tier(recipe, tier)
    formats = parse_flag("--format", formats, parse_formats) or parse_formats(chosen.formats)
    try:
        variants = variants_of(replace_axes(recipe.config.matrix.all_axes, axes))
    except ValueError as error:
        raise BadInputError(f"--axis: {error}") from error
    newest_only = [] if formats else recipe.config.matrix.newest_only
    formats = list(formats or recipe.config.matrix.formats)
    # One SDK's part of the matrix, such as a CI job's, has only its share of the universal wheel.
    if only and UNIVERSAL in formats:
        progress.note("--only builds each SDK's own wheel: merge them in a run without it")
        formats = per_sdk_formats(formats)
    parts = _parts(recipe, sdks, archs, formats, chosen, variants, newest_only)
    modes |= dict.fromkeys(on, "on") | dict.fromkeys(off, "off")
    kept = parse_flag("--only", only, lambda values: parse_sdk_names(values, parts))
    return Selection(recipe, parts, bool(arch), modes, chosen, [*on, *off]).only(kept or parts)


def _tier(recipe: Recipe, name: str | None) -> Tier:
    everything = Tier.model_validate({})
    tiers = dict.fromkeys(EVENT_TIERS, everything) | recipe.config.tiers
    if name is not None and name not in tiers:
        raise BadInputError(f"--tier: {unknown('tier', name, tiers)}")
    return tiers[name] if name else everything


def _parts(
    recipe: Recipe,
    sdks: list[str],
    archs: list[str],
    formats: list[str],
    tier: Tier,
    variants: list[Variant],
    newest_only: list[str],
) -> dict[str, SdkSelection]:
    # A cell that flags name by SDK and architecture is wanted, whatever the rules say.
    excluded = [] if sdks and archs else recipe.config.matrix.exclude

    def part_for(name: str, listed: list[str], variant: Variant) -> SdkSelection:
        kept = [
            arch
            for arch in listed
            if not matches(cell_id(name, arch, variant), excluded)
            if not tier.cells or matches(cell_id(name, arch, variant), tier.cells)
        ]
        built = [
            each
            for each in formats
            if not matches(cell_id(name, each, variant.for_format(each)), excluded)
            if each not in newest_only or _is_newest(recipe, name)
            if not is_cuda(name) or get_format(each).supports_cuda
        ]
        return SdkSelection(kept, built)

    parts = {}
    for name, listed in _archs_by_sdk(recipe, sdks, archs).items():
        # A CUDA cell is built by this machine's Python, with what that has.
        own = [PLAIN] if is_cuda(name) else variants
        if part := make_part(own, partial(part_for, name, listed)):
            parts[name] = part
    if not parts:
        raise BadInputError(
            "no cell is left", "The flags, the tier and matrix.exclude have none in common."
        )
    return parts


def _is_newest(recipe: Recipe, sdk: str) -> bool:
    """No SDK of the matrix is newer. One that states no version counts as the oldest."""

    def version(name: str) -> list[int]:
        stated = recipe.sdks[name].rocm if name in recipe.sdks else ""
        return list(map(int, stated.split("."))) if stated else []

    return version(sdk) >= max(map(version, recipe.matrix_sdks))


def _archs_by_sdk(recipe: Recipe, sdks: list[str], archs: list[str]) -> dict[str, list[str]]:
    matrix = recipe.config.matrix
    found = {
        name: [arch for arch in archs or matrix.archs if is_nvidia(arch) == is_cuda(name)]
        for name in sdks or [*recipe.matrix_sdks, *matrix.cuda]
    }
    for name, arch in (split_cell_id(cell, recipe.sdks) for cell in matrix.include):
        if name in (sdks or [name]) and arch in (archs or [arch]):
            found[name] = list(dict.fromkeys([*found.get(name, []), arch]))
    for name in sdks:
        if not found[name]:
            example = "sm90" if is_cuda(name) else "gfx942"
            raise BadInputError(f"no architecture is for SDK {name}", f"Add one: --arch {example}")
    for arch in archs or (() if sdks else matrix.archs):
        if not any(arch in listed for listed in found.values()):
            example = "--cuda 13, or matrix.cuda" if is_nvidia(arch) else "--rocm 7.2"
            raise BadInputError(f"no SDK is for {arch}", f"Add one: {example}")
    return found


def parse_flag(
    flag: str, values: Sequence[str], parse: Callable[[Sequence[str]], list[str]]
) -> list[str]:
    try:
        parsed = parse(values)
    except ValueError as error:
        raise BadInputError(f"{flag}: {error}") from error
    # An unset variable in a CI script must not quietly select the whole matrix.
    if values and not parsed:
        raise BadInputError(f"{flag} is empty")
    return parsed
