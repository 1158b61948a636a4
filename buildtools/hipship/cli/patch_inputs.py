"""From the flags that patch commands share to a series, a tree and a selection."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

import typer

from hipship.base.errors import BadInputError
from hipship.base.suggest import unknown
from hipship.cli import options
from hipship.matrix.patch_sets import PatchSet, patch_sets
from hipship.matrix.selection import parse_flag, select
from hipship.patches.locking import locked_series
from hipship.patches.patch import Patch
from hipship.patches.series import Series, open_series
from hipship.patches.spec.reader import Spec, read_spec
from hipship.recipe.loader import Recipe, find_default_recipe, find_recipe, load_recipe
from hipship.recipe.model import parse_formats
from hipship.rocm.architectures import split_list

SeriesOption = Annotated[
    Path | None,
    typer.Option(
        "--series",
        metavar="DIR",
        help="A quilt series or a folder of numbered patches. Default: the recipe's.",
    ),
]
TreeOption = Annotated[
    Path | None,
    typer.Option("--tree", metavar="DIR", help="The source. Default: the recipe's, else `.`."),
]
SpecOption = Annotated[
    Path | None, typer.Option("--spec", metavar="FILE", help="Take the order from an RPM spec.")
]
Define = Annotated[
    list[str] | None, typer.Option("--define", metavar="'MACRO VALUE'", help="Goes to rpmspec.")
]
With = Annotated[
    list[str] | None, typer.Option("--with", metavar="F", help="A feature or %bcond that is on.")
]
Without = Annotated[
    list[str] | None,
    typer.Option("--without", metavar="F", help="A feature or %bcond that is off."),
]
Fuzz = Annotated[
    int,
    typer.Option("--fuzz", min=0, max=9, metavar="N", help="Context lines that may differ."),
]


@dataclass
class PatchInputs:
    recipe_path: Path | None = None
    series_path: Path | None = None
    tree_path: Path | None = None
    spec_path: Path | None = None
    rocm: Sequence[str] | None = None
    formats: Sequence[str] | None = None
    enable: Sequence[str] | None = None
    disable: Sequence[str] | None = None
    defines: Sequence[str] | None = None
    # For commands that write a series: its folder need not exist.
    may_be_new: bool = False

    def __post_init__(self) -> None:
        """The argument need not be a recipe."""
        path = self.recipe_path
        if path is None or not path.exists() or _is_recipe(path):
            return
        if path.suffix == ".spec" and not self.spec_path:
            self.recipe_path, self.spec_path = None, path
        elif not self.series_path:
            self.recipe_path, self.series_path = None, path

    @cached_property
    def recipe(self) -> Recipe | None:
        if self.recipe_path:
            return load_recipe(find_recipe(self.recipe_path))
        file = None if self.series_path or self.spec_path else find_default_recipe(Path.cwd())
        return load_recipe(file) if file else None

    @cached_property
    def tree(self) -> Path:
        tree = self.tree_path or (self.recipe.source if self.recipe else Path())
        if not tree.is_dir():
            raise BadInputError(f"--tree: {tree} is not a folder")
        return tree

    @property
    def is_tree_fetched(self) -> bool:
        return bool(self.recipe and self.recipe.is_fetched and not self.tree_path)

    def require_own_tree(self) -> None:
        """For commands that write to it."""
        if self.is_tree_fetched:
            raise BadInputError(
                "the recipe's source is fetched, and builds share that copy",
                f"Work in one of your own, and name it with --tree: cp -a {self.tree} work",
            )

    @cached_property
    def spec(self) -> Spec | None:
        if self.spec_path is None:
            if self.defines:
                raise BadInputError("--define goes with --spec")
            return None
        if self.rocm or self.formats:
            raise BadInputError("--rocm and --format select nothing in a spec", "Use --with.")
        on, off = self._switches
        return read_spec(self.spec_path, self._named_place, on, off, self.defines or ())

    @cached_property
    def series(self) -> Series:
        if self.spec:
            return self.spec.series
        path = self._named_place or self._usual_place()
        return open_series(path, self.recipe.config.features if self.recipe else None)

    def lock(self, other: Path) -> AbstractContextManager[Series]:
        """Read the series anew, and keep other runs from it and from the folder `other`."""
        place = self._named_place or self.spec_path or self._usual_place()
        directory = place.parent if place.is_file() else place
        if self.may_be_new and not self.spec_path:
            return locked_series(self._reread, [other, directory], create=directory)
        return locked_series(self._reread, [other, directory] if directory.exists() else [other])

    def _reread(self) -> Series:
        for cached in ("spec", "series", "sets", "selected"):
            vars(self).pop(cached, None)
        return self.series

    @property
    def _named_place(self) -> Path | None:
        return self.series_path or (self.recipe.patches if self.recipe else None)

    def _usual_place(self) -> Path:
        if self.recipe:
            raise BadInputError(
                f"{self.recipe.file} has no package.patches", "Set it, or give --series DIR."
            )
        for directory in (self.tree / "debian/patches", self.tree / "patches"):
            if directory.is_dir():
                return directory
        raise BadInputError(
            f"found no recipe here, and no debian/patches or patches in {self.tree}",
            "Name the patches with --series DIR or --spec FILE.",
        )

    @cached_property
    def _switches(self) -> tuple[list[str], list[str]]:
        on = parse_flag("--with", self.enable or (), split_list)
        off = parse_flag("--without", self.disable or (), split_list)
        if both := set(on) & set(off):
            raise BadInputError(f"{min(both)} is given to both --with and --without")
        return on, off

    @cached_property
    def sets(self) -> list[PatchSet]:
        """Each distinct selection of a recipe's matrix; with no recipe, the one of the flags."""
        if self.spec:
            return [PatchSet(self.series.patches)]
        if self.recipe is None:
            return [PatchSet(self._by_flags())]
        selection = select(
            self.recipe,
            rocm=self.rocm or (),
            formats=self.formats or (),
            enable=self.enable or (),
            disable=self.disable or (),
        )
        return patch_sets(options.open_cache(), selection, self.series.patches)

    @cached_property
    def selected(self) -> list[Patch]:
        """With no flag the whole series, as for quilt; else what any chosen cell takes."""
        if not (self.rocm or self.formats or self.enable or self.disable):
            return self.series.patches
        names = {patch.name for each in self.sets for patch in each.patches}
        return [patch for patch in self.series.patches if patch.name in names]

    def _by_flags(self) -> list[Patch]:
        on, off = self._switches
        known = {name for patch in self.series.patches for name, _ in patch.conditions.features}
        if strange := [name for name in on + off if name not in known]:
            raise BadInputError(f"{unknown('feature', strange[0], sorted(known))}")
        features = dict.fromkeys(on, True) | dict.fromkeys(off, False)
        formats = parse_flag("--format", self.formats or (), parse_formats)
        versions = parse_flag("--rocm", self.rocm or (), _parse_versions)
        any_value: list[str | None] = [None]
        return [
            patch
            for patch in self.series.patches
            if any(
                patch.conditions.hold_for(package_format, version, features)
                for package_format in [*formats] or any_value
                for version in [*versions] or any_value
            )
        ]


def _is_recipe(path: Path) -> bool:
    files = ("hipship.toml", "pyproject.toml")
    return path.suffix == ".toml" or any((path / name).is_file() for name in files)


def _parse_versions(values: Sequence[str]) -> list[str]:
    versions = [word.lower().removeprefix("rocm") for word in split_list(values)]
    if wrong := [each for each in versions if not re.fullmatch(r"\d+\.\d+", each)]:
        raise ValueError(f"{wrong[0]!r} is no version of the form 7.2")
    return versions
