"""The recipe's matrix, with the lists that flags replace."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hipship.base.errors import BadInputError
from hipship.base.suggest import unknown
from hipship.recipe.loader import Recipe, parse_sdk_names
from hipship.recipe.model import parse_formats
from hipship.rocm.architectures import parse_archs, split_list


@dataclass(frozen=True)
class Selection:
    recipe: Recipe
    sdks: list[str]
    archs: list[str]
    # An SDK leaves out a recipe's architecture that it lacks, but not one that a flag asks for.
    archs_are_required: bool
    formats: list[str]
    modes: dict[str, str]


def select(
    recipe: Recipe,
    *,
    rocm: Sequence[str] = (),
    arch: Sequence[str] = (),
    formats: Sequence[str] = (),
    enable: Sequence[str] = (),
    disable: Sequence[str] = (),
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
    return Selection(
        recipe=recipe,
        sdks=sdks or recipe.matrix_sdks,
        archs=parse_flag("--arch", arch, parse_archs) or recipe.config.matrix.archs,
        archs_are_required=bool(arch),
        formats=parse_flag("--format", formats, parse_formats) or recipe.config.matrix.formats,
        modes=modes | dict.fromkeys(on, "on") | dict.fromkeys(off, "off"),
    )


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
