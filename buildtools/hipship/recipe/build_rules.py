"""Checks that the build's keys name placeholders, axes and features that exist."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import partial

from packaging.specifiers import SpecifierSet

from hipship.base.suggest import unknown
from hipship.recipe.axes import check_values, variants_of
from hipship.recipe.building import BuildOptions, Override
from hipship.recipe.cells import arch_patterns, is_cuda
from hipship.recipe.fields import check_requirement
from hipship.recipe.mistakes import Location
from hipship.recipe.model import RecipeFile, parse_formats
from hipship.recipe.placeholders import fill, placeholders_in
from hipship.recipe.settings import CellFacts, is_range

Checks = Iterator[tuple[Location, Callable[[], object]]]

# hipship sets these from the matrix, and proves the result.
_ARCH_DEFINITIONS = ("CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS", "AMDGPU_TARGETS")


def build_checks(config: RecipeFile, sdks: Collection[str]) -> Checks:
    """Each raises ValueError."""
    yield ("matrix",), partial(variants_of, config.matrix.all_axes)
    yield ("matrix", "torch"), partial(_check_torch_index, config)
    yield from _option_checks(("build",), config.build, config)
    for override in config.overrides:
        yield from _option_checks(("overrides",), override, config)
        yield from _condition_checks(override, config, sdks)


def _option_checks(at: Location, options: BuildOptions, config: RecipeFile) -> Checks:
    version = "1.0" if config.package.version or config.package.version_from else None
    values = CellFacts("7.2", "7.2", "wheel", ["gfx90a"], version=version).placeholders
    values |= {name: listed[0] for name, listed in config.matrix.all_axes.items()}

    def filled(template: str) -> str:
        for name in placeholders_in(template):
            if name not in values:
                raise ValueError(unknown("placeholder", name, values))
        return fill(template, values) or ""

    for key in ("indexes", "definitions", "environment", "config-settings"):
        for name, template in getattr(options, key.replace("-", "_")).items():
            yield (*at, key, name), partial(filled, template)
    for name, template in options.definitions.items():
        yield (*at, "definitions", name), partial(_check_is_free, name, template, config)
    yield (*at, "requires"), lambda: [check_requirement(filled(each)) for each in options.requires]
    yield (*at, "local-version"), lambda: _check_local(filled(options.local_version or "x"))


def _condition_checks(override: Override, config: RecipeFile, sdks: Collection[str]) -> Checks:
    for condition in override.rocm:
        yield ("overrides", "rocm"), partial(_check_rocm, condition, sdks)
    yield ("overrides", "format"), partial(parse_formats, override.format)
    for key in override.arch:
        yield ("overrides", "arch"), partial(arch_patterns, key)
    for name, values in override.axes.items():
        yield ("overrides", "axes", name), partial(_check_axis, name, values, config)
    for name in override.features:
        yield ("overrides", "features"), partial(_check_known, "feature", name, config.features)


def _check_known(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise ValueError(unknown(kind, name, known))


def _check_axis(name: str, values: list[str], config: RecipeFile) -> None:
    axes = config.matrix.all_axes
    _check_known("axis", name, ["python", *axes])
    for value in check_values(name, values):
        # A flag can ask for any Python.
        if name != "python":
            _check_known("value", value, axes[name])


def _check_rocm(condition: str, sdks: Collection[str]) -> None:
    name = condition if condition in sdks else condition.removeprefix("rocm")
    if is_range(condition):
        SpecifierSet(condition)
    elif not (re.fullmatch(r"\d+\.\d+", name) or is_cuda(name)):
        _check_known("SDK", name, sdks)


def _check_is_free(name: str, template: str, config: RecipeFile) -> None:
    if name in _ARCH_DEFINITIONS and "archs" not in placeholders_in(template):
        raise ValueError("hipship sets this from matrix.archs")
    for feature, section in config.features.items():
        if section.option == name:
            raise ValueError(f"this is the option of feature {feature}: set its mode instead")


def _check_local(version: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9]+([._-][A-Za-z0-9]+)*", version):
        raise ValueError(f"{version!r} is no local version: words of letters and digits, with dots")


def _check_torch_index(config: RecipeFile) -> None:
    layers = (config.build, *config.overrides)
    if config.matrix.torch and not any("torch" in each.indexes for each in layers):
        raise ValueError("PyPI's PyTorch is for CUDA: name an index in build.indexes.torch")
