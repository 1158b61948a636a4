"""What [build] and the overrides come to for one cell."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from hipship.config.cells import PLAIN, Variant, arch_patterns, matches
from hipship.config.fields import fill
from hipship.config.model import BuildOptions, Override, RecipeFile
from hipship.registry import FORMATS, is_among, parse_formats
from hipship.rocm.architectures import sort_archs

# Where a build in a sandbox finds the source. Cache keys have this path in every runtime.
SOURCE = "/build/source"
_VERSION_VARIABLES = ("HIPSHIP_VERSION", "SETUPTOOLS_SCM_PRETEND_VERSION")
_COMPILERS = {"CC": "CMAKE_C_COMPILER", "CXX": "CMAKE_CXX_COMPILER"}


@dataclass(frozen=True)
class CellFacts:
    """What a cell is, as far as conditions and placeholders ask."""

    sdk: str
    # Empty for a CUDA toolkit.
    rocm: str
    format_name: str
    archs: Sequence[str]
    variant: Variant = PLAIN
    version: str | None = None
    # The source's path as the build's commands see it.
    source: str = SOURCE

    @property
    def placeholders(self) -> dict[str, str]:
        return {
            **({"rocm": self.rocm} if self.rocm else {}),
            **({"version": self.version} if self.version else {}),
            "format": self.format_name,
            "archs": ";".join(sort_archs(self.archs)),
            "source": self.source,
            **self.variant.axes,
        }

    def meet(self, override: Override) -> bool:
        axes = self.variant.axes
        patterns = [pattern for key in override.arch for pattern in arch_patterns(key)]
        return (
            _is_for_sdk(override, self.sdk, self.rocm)
            and is_among(self.format_name, parse_formats(override.format) or [self.format_name])
            and (not patterns or any(matches(arch, patterns) for arch in self.archs))
            and all(axes.get(name) in values for name, values in override.axes.items())
        )


@dataclass(frozen=True)
class BuildSettings:
    """The keys of [build], with the placeholders filled in."""

    requires: list[str] = field(default_factory=list)
    indexes: dict[str, str] = field(default_factory=dict)
    definitions: dict[str, str] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    config_settings: dict[str, str] = field(default_factory=dict)
    before_build: list[str] = field(default_factory=list)
    before_wheel: list[str] = field(default_factory=list)
    external_libraries: list[str] = field(default_factory=list)
    # Still with {rocm}, which depends on the sonames that the wheel turns out to need.
    local_version: str = "rocm{rocm}"
    network: bool = False
    # None for the SDK's own.
    python: str | None = None
    # What the axes pin, for the build and for the tests.
    pins: list[str] = field(default_factory=list)


def settings_for(config: RecipeFile, facts: CellFacts) -> BuildSettings:
    layers: list[BuildOptions] = [config.build, *filter(facts.meet, config.overrides)]
    values, axes = facts.placeholders, facts.variant.axes

    def table(tables: Iterable[Mapping[str, str]]) -> dict[str, str]:
        filled = ((name, fill(text, values)) for each in tables for name, text in each.items())
        return {name: text for name, text in filled if text is not None}

    environment = {"HIPSHIP_ROCM": facts.rocm, "HIPSHIP_FORMAT": facts.format_name}
    if facts.version:
        environment |= dict.fromkeys(_VERSION_VARIABLES, facts.version)
    environment |= facts.variant.environment | table(each.environment for each in layers)
    settings = BuildSettings(
        indexes={
            canonicalize_name(name): url
            for name, url in table(each.indexes for each in layers).items()
        },
        definitions=table(each.definitions for each in layers),
        environment=environment,
        before_build=[command for each in layers for command in each.before_build],
        network=[False, *(e.network for e in layers if "network" in e.model_fields_set)][-1],
    )
    if not FORMATS[facts.format_name].is_python:
        # debhelper hands these to CMake as flags, which go before any toolchain file.
        given = settings.definitions
        compilers = {name: given[key] for name, key in _COMPILERS.items() if key in given}
        return replace(settings, environment=compilers | environment)
    labels = "".join(
        f".{each}" for each in facts.variant.suffix.split("-")[1 + ("python" in axes) :]
    )
    templates = [f"rocm{{rocm}}{labels}", *(each.local_version for each in layers)]
    local = (fill(each, values | {"rocm": "{rocm}"}) for each in templates if each)
    requires = (fill(text, values) for each in layers for text in each.requires)
    return replace(
        settings,
        requires=list(filter(None, requires)),
        config_settings=table(each.config_settings for each in layers),
        before_wheel=[command for each in layers for command in each.before_wheel],
        external_libraries=[name for each in layers for name in each.external_libraries],
        local_version=list(filter(None, local))[-1],
        python=axes.get("python"),
        pins=[_torch_pin(axes["torch"])] if "torch" in axes else [],
    )


def modes_for(config: RecipeFile, facts: CellFacts) -> dict[str, str]:
    """The modes of features that overrides change."""
    holding = filter(facts.meet, config.overrides)
    return {name: mode for override in holding for name, mode in override.features.items()}


def packages_for(config: RecipeFile, sdk: str, rocm: str) -> list[str]:
    """All of an SDK's cells share its root, so only the condition `rocm` counts."""
    layers = [config.build, *(each for each in config.overrides if _is_for_sdk(each, sdk, rocm))]
    return sorted({name for each in layers for name in each.packages})


def is_range(condition: str) -> bool:
    return condition.lstrip().startswith(("<", ">", "=", "!", "~"))


def _is_for_sdk(override: Override, sdk: str, rocm: str) -> bool:
    def holds(condition: str) -> bool:
        if is_range(condition):
            return bool(rocm) and SpecifierSet(condition).contains(rocm)
        return condition == sdk or condition.removeprefix("rocm") in (sdk, rocm)

    return not override.rocm or any(map(holds, override.rocm))


def _torch_pin(version: str) -> str:
    return f"torch=={version}.*" if version.replace(".", "", 1).isdecimal() else f"torch=={version}"
