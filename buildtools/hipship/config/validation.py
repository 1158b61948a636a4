"""Checks a recipe across its keys, and words each mistake with its key and a fix."""

import re
import typing
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

from packaging.specifiers import SpecifierSet
from pydantic import BaseModel, Tag, ValidationError
from pydantic_core import ErrorDetails

from hipship.config import cells
from hipship.config.cells import CellId, arch_patterns, check_axis_values, is_cuda, variants_of
from hipship.config.fields import check_requirement, fill, placeholders_in
from hipship.config.model import EVENT_TIERS, BuildOptions, Override, RecipeFile
from hipship.config.overrides import is_range, placeholders_for
from hipship.registry import DEFAULT_FORMAT, FORMATS, UNIVERSAL, parse_formats
from hipship.rocm.architectures import known_archs
from hipship.util.errors import did_you_mean, unknown

# Turns what the model refuses into messages that name the key and suggest a mend.

Location = Sequence[str | int]

# What pydantic puts among the keys: `[key]`, and our names for the members of a union.
_TAG = re.compile(r"\[[a-z]+\]")
_EXPECTED = {
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "dict_type": "a table",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "list_type": "a list",
    "model_type": "a table",
    "string_type": "text in quotes",
}


def dotted(location: Location) -> str:
    """A key as TOML spells it."""
    keys = (key for key in location if isinstance(key, str) and not _TAG.fullmatch(key))
    return ".".join(key if re.fullmatch(r"[\w-]+", key) else f'"{key}"' for key in keys)


def describe(model: type[BaseModel], error: ValidationError) -> list[tuple[Location, str]]:
    problems = error.errors()
    # A mistyped key also leaves the right one missing, which is no second mistake.
    mistyped_in = {item["loc"][:-1] for item in problems if item["type"] == "extra_forbidden"}
    return [
        (problem["loc"], _message(model, problem))
        for problem in problems
        if problem["type"] != "missing" or problem["loc"][:-1] not in mistyped_in
    ]


def _message(model: type[BaseModel], problem: ErrorDetails) -> str:
    kind, location, given = problem["type"], problem["loc"], problem["input"]
    if kind == "extra_forbidden":
        key = str(location[-1])
        if len(location) == 3 and location[0] == "sdk" and isinstance(given, dict):
            return f'a name with a dot needs quotes; did you mean [sdk."{location[1]}.{key}"]?'
        return unknown("key", key, _keys_at(model, location[:-1]))
    if kind == "missing":
        return "this key is required"
    if kind == "too_short":
        return "give at least one"
    if kind == "literal_error":
        choices = re.findall(r"[\w.-]+", problem["ctx"]["expected"].replace(" or ", " "))
        return f"{given!r} is not allowed; {did_you_mean(str(given), choices)}"
    if kind in _EXPECTED:
        return f"expected {_EXPECTED[kind]}, not {given!r}"
    return problem["msg"].removeprefix("Value error, ")


def _keys_at(model: type[BaseModel], location: Location) -> list[str]:
    section: typing.Any = model
    for key in location:
        if typing.get_origin(section) in (dict, list):
            section = typing.get_args(section)[-1]
        elif _TAG.fullmatch(str(key)):
            members = typing.get_args(section)
            section = next(each for each in members if Tag(str(key)) in each.__metadata__)
        else:
            section = section.model_fields[str(key).replace("-", "_")].annotation
        if typing.get_origin(section) is typing.Annotated:
            section = typing.get_args(section)[0]
    return [field.alias for field in section.model_fields.values()]


# Checks that the build's keys name placeholders, axes and features that exist.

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
    values = placeholders_for(CellId("7.2", DEFAULT_FORMAT), "7.2", ["gfx90a"], version)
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
    for value in check_axis_values(name, values):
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


# Checks that the recipe's rules name cells, architectures and SDKs that can exist.


def check_rules(config: RecipeFile, sdks: Collection[str]) -> list[tuple[Location, str]]:
    problems: list[tuple[Location, str]] = []
    for location, check in _checks(config, sdks):
        try:
            check()
        except ValueError as error:
            problems.append((location, str(error)))
    if config.test.expect and not (config.test.describe or config.test.gpu_describe):
        problems.append((("test", "expect"), "there is no test.describe whose line it could check"))
    for name in filter(cells.is_cuda, config.sdk):
        problems.append((("sdk", name), "this name is that of a CUDA toolkit; see matrix.cuda"))
    if UNIVERSAL in config.sdk:
        problems.append((("sdk", UNIVERSAL), "this name is that of the universal wheel's cell"))
    return problems


def _checks(
    config: RecipeFile, sdks: Collection[str]
) -> Iterator[tuple[Location, Callable[[], object]]]:
    def patterns(listed: list[str], formats: Collection[str] = ()) -> Callable[[], None]:
        own = [*config.matrix.archs, *formats]
        return partial(_check_patterns, listed, sdks, own, config.matrix.all_axes)

    yield from build_checks(config, sdks)
    for cell in config.matrix.include:
        yield ("matrix", "include"), partial(cells.parse_test_cell, cell, sdks)
    yield ("matrix", "exclude"), patterns(config.matrix.exclude, FORMATS)
    for expectation in config.test.expect:
        yield ("test", "expect", "cells"), patterns(expectation.cells)
    for failure in config.test.known_failures:
        yield ("test", "known-failures", "cells"), patterns(failure.cells)
    for name, tier in config.tiers.items():
        yield ("tiers", name, "cells"), patterns(tier.cells)
        yield ("tiers", name, "formats"), partial(parse_formats, tier.formats)
    for key, runner in config.ci.runners.items():
        yield ("ci", "runners", key), partial(cells.arch_patterns, key)
        yield ("ci", "runners", key, "on"), partial(_check_runtime, runner.on, sdks)
    for name, check in config.ci.checks.items():
        yield ("ci", "checks", name, "tiers"), partial(_check_tiers, check.tiers or [], config)
    for key in config.slurm.archs:
        yield ("slurm", "archs", key), partial(cells.arch_patterns, key)


def _check_patterns(
    patterns: list[str], sdks: Collection[str], own: list[str], axes: Mapping[str, list[str]]
) -> None:
    """Against every cell that flags could ask for, not only those of the recipe's matrix."""
    if not patterns:
        return
    versions = re.findall(r"cuda(\d+(?:\.\d+)?)", " ".join(patterns).lower())
    names = [*sdks, *cells.parse_cuda_names([*versions, "12", "13"])]
    possible = [
        CellId(name, part, variant.for_formats(part) if part in FORMATS else variant)
        for variant in variants_of(axes)
        for name in names
        for part in dict.fromkeys([*own, *known_archs()])
        if part in FORMATS or cells.is_for_sdk(part, name)
    ]
    cells.check_patterns(patterns, possible)


def _check_tiers(names: list[str], config: RecipeFile) -> None:
    known = dict.fromkeys([*EVENT_TIERS, *config.tiers])
    for name in names:
        if name not in known:
            raise ValueError(unknown("tier", name, known))


def _check_runtime(name: str | None, sdks: Collection[str]) -> None:
    if name and name not in sdks:
        raise ValueError(unknown("SDK", name, sdks))
