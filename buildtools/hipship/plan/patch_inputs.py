"""Resolves a patch command's flags to a series, a source tree, and the patches that cells get."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from hipship.config.loader import Recipe, find_default_recipe, find_recipe, load_recipe
from hipship.formats.base import get_format
from hipship.patches.patch import Patch
from hipship.patches.rpm_spec import Spec, read_spec
from hipship.patches.series import PatchSet, Series, open_series
from hipship.patches.transaction import locked_series
from hipship.plan.plan import BuildCell, forecast, make_plan
from hipship.plan.selection import Selection, parse_flag, select
from hipship.registry import parse_formats
from hipship.rocm.architectures import split_list
from hipship.util import settings
from hipship.util.cache import Cache
from hipship.util.errors import BadInputError, unknown_name
from hipship.util.parallel import default_jobs

_SERIES_SUFFIXES = (".spec", ".toml", ".series")


@dataclass
class PatchInputs:
    """The flags that the patch commands share, each resolved when it is first needed."""

    recipe_path: Path | None = None
    series_path: Path | None = None
    tree_path: Path | None = None
    spec_path: Path | None = None
    rocm: Sequence[str] | None = None
    formats: Sequence[str] | None = None
    enable: Sequence[str] | None = None
    disable: Sequence[str] | None = None
    defines: Sequence[str] | None = None
    # Set by commands that can start a series, so its directory need not exist.
    may_be_new: bool = False

    def __post_init__(self) -> None:
        # The RECIPE argument may also name a spec, a series or a patch.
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
            raise BadInputError(f"--tree: {tree} is not a directory")
        return tree

    @property
    def names_a_tree(self) -> bool:
        """Whether the source tree is known. With only --series or --spec, `.` is just a guess."""
        return bool(self.tree_path or self.recipe or not (self.series_path or self.spec_path))

    @property
    def is_tree_fetched(self) -> bool:
        return bool(self.recipe and self.recipe.is_fetched and not self.tree_path)

    def require_own_tree(self) -> None:
        """Raise if the source tree is a download in the cache, which no command may write to."""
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
        return read_spec(self.spec_path, self._named_series, on, off, self.defines or ())

    @cached_property
    def series(self) -> Series:
        if self.spec:
            return self.spec.series
        path = self._named_series or self._default_series()
        return open_series(path, self.recipe.config.features if self.recipe else None)

    @property
    def series_if_any(self) -> Series:
        """The series, or an empty one if it can't be found or read."""
        try:
            return self.series
        except BadInputError:
            return Series(self.tree, [])

    def with_arguments(self, paths: Sequence[Path]) -> tuple[list["PatchInputs"], list[Path]]:
        """Split path arguments into one `PatchInputs` per series, and a list of patch files."""
        inputs, files = [], []
        for path in dict.fromkeys(paths):
            if not path.exists():
                raise BadInputError(f"{path}: there is no such file or directory")
            if path.is_dir() or path.name == "series" or path.suffix in _SERIES_SUFFIXES:
                inputs.append(replace(self, recipe_path=path, series_path=None, spec_path=None))
            else:
                files.append(path)
        if self.series_path or self.spec_path or not paths:
            inputs.append(self)
        return inputs, files

    def lock(self, other: Path) -> AbstractContextManager[Series]:
        """Lock the series' directory and `other`, and read the series again under the lock."""
        place = self._named_series or self.spec_path or self._default_series()
        directory = place.parent if place.is_file() else place
        if self.may_be_new and not self.spec_path:
            return locked_series(self._reread, [other, directory], create=directory)
        return locked_series(self._reread, [other, directory] if directory.exists() else [other])

    def _reread(self) -> Series:
        for cached in ("spec", "series", "sets", "selected"):
            vars(self).pop(cached, None)
        return self.series

    @property
    def _named_series(self) -> Path | None:
        return self.series_path or (self.recipe.patches if self.recipe else None)

    def _default_series(self) -> Path:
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
        """The distinct sets of patches in a recipe's matrix, or the one that the flags pick."""
        if self.spec:
            return [PatchSet(self.series.patches)]
        if self.recipe is None:
            return [PatchSet(self._patches_by_flags())]
        selection = select(
            self.recipe,
            rocm=self.rocm or (),
            formats=self.formats or (),
            enable=self.enable or (),
            disable=self.disable or (),
        )
        return _sets_of_matrix(Cache(settings.cache_directory()), selection, self.series.patches)

    @cached_property
    def selected(self) -> list[Patch]:
        """The patches that any selected cell gets. With no flag, the whole series, as in quilt."""
        if not (self.rocm or self.formats or self.enable or self.disable):
            return self.series.patches
        names = {patch.name for patch_set in self.sets for patch in patch_set.patches}
        return [patch for patch in self.series.patches if patch.name in names]

    def _patches_by_flags(self) -> list[Patch]:
        on, off = self._switches
        known = {name for patch in self.series.patches for name, _ in patch.conditions.features}
        if unused := [name for name in on + off if name not in known]:
            raise BadInputError(unknown_name("feature", unused[0], sorted(known)))
        features = dict.fromkeys(on, True) | dict.fromkeys(off, False)
        formats = parse_flag("--format", self.formats or (), parse_formats)
        versions = parse_flag("--rocm", self.rocm or (), _parse_versions)
        anything: Sequence[str | None] = [None]
        cells = list(itertools.product(formats or anything, versions or anything))
        return [
            patch
            for patch in self.series.patches
            if any(patch.conditions.hold_for(name, rocm, features) for name, rocm in cells)
        ]


def _sets_of_matrix(cache: Cache, selection: Selection, series: Sequence[Patch]) -> list[PatchSet]:
    """Return the distinct sets of patches that the cells get, without installing an SDK."""
    tested = sorted({name for patch in series for name, _ in patch.conditions.features})
    needs_sdks = tested or any(patch.conditions.rocm for patch in series)
    if needs_sdks:
        plan = make_plan(cache, selection, install=False, jobs=default_jobs())
    else:
        plan = forecast(selection)
    sets: dict[tuple[str, ...], PatchSet] = {}
    for cell in plan.sdk_builds:
        choices = _possible_features(cell, tested)
        for name, (features, remark) in itertools.product(cell.requested_as, choices):
            facts = (name, cell.rocm, features)
            patches = [patch for patch in series if patch.conditions.hold_for(*facts)]
            key = tuple(patch.name for patch in patches)
            known = sets.get(key, PatchSet(patches))
            cells = [*known.cells, f"{cell.id.sibling(name)}{remark}"]
            for_debian = known.for_debian or get_format(name).lints_patches_as_debian
            sets[key] = PatchSet(patches, cells, for_debian)
    return list(sets.values())


def _possible_features(
    cell: BuildCell, tested: Sequence[str]
) -> Iterator[tuple[dict[str, bool], str]]:
    """Yield each on/off combination that the features may have, and text such as " with NAME".

    An `auto` feature in `tested` that no SDK has been probed for is tried both on and off.
    """
    known = dict(cell.features)
    for name in tested:
        if cell.modes[name] != "auto" or not cell.recipe.config.features[name].needs:
            known[name] = cell.modes[name] != "off"
    undecided = [name for name in tested if name not in known]
    for values in itertools.product((True, False), repeat=len(undecided)):
        guess = dict(zip(undecided, values, strict=True))
        remark = "".join(f" {'with' if on else 'without'} {name}" for name, on in guess.items())
        yield known | guess, remark


def _is_recipe(path: Path) -> bool:
    files = ("hipship.toml", "pyproject.toml")
    return path.suffix == ".toml" or any((path / name).is_file() for name in files)


def _parse_versions(values: Sequence[str]) -> list[str]:
    versions = [word.lower().removeprefix("rocm") for word in split_list(values)]
    if wrong := [version for version in versions if not re.fullmatch(r"\d+\.\d+", version)]:
        raise ValueError(f"{wrong[0]!r} is not a version of the form 7.2")
    return versions
