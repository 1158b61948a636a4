"""The recipe's matrix, with its rules, and the lists that a tier or flags replace."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from hipship.base import progress
from hipship.base.errors import BadInputError
from hipship.base.suggest import unknown
from hipship.matrix.variants import SdkSelection, join_variants, make_part
from hipship.recipe.axes import PLAIN, Variant, replace_axes, variants_of
from hipship.recipe.cells import cell_id, is_cuda, matches, parse_cuda_names, split_cell_id
from hipship.recipe.loader import Recipe, parse_sdk_names
from hipship.recipe.model import parse_formats
from hipship.recipe.testing import EVENT_TIERS, Tier
from hipship.recipe.wheels import UNIVERSAL, as_wheel
from hipship.rocm.architectures import is_nvidia, parse_archs, split_list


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
        formats = as_wheel(formats)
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
            if each == "wheel" or not is_cuda(name)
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
