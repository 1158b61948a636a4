"""The plan: the build and test cells, with the architectures and features that their SDKs have."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from hipship.config.cells import CellId
from hipship.config.loader import Recipe
from hipship.config.overrides import SOURCE, BuildSettings, modes_for, settings_for
from hipship.patches.patch import Patch
from hipship.plan.selection import Selection, TestCell, unique
from hipship.registry import FORMATS
from hipship.rocm.architectures import is_expected_in, sort_archs
from hipship.rocm.libraries import rocm_libraries
from hipship.sdk.base import Sdk
from hipship.sdk.provider import SdkRequest
from hipship.util import progress
from hipship.util.cache import Cache
from hipship.util.errors import (
    BadInputError,
    HipshipError,
    SdkUnavailableError,
    StepFailedError,
    likely_typo_of,
)
from hipship.util.parallel import in_parallel


@dataclass(frozen=True, kw_only=True)
class BuildCell:
    """One build, such as rocm7.2-wheel-py3.12: one SDK and format, for all its architectures."""

    id: CellId
    recipe: Recipe
    # The SDK's version. It is empty for a CUDA toolkit, or if nothing states it.
    rocm: str
    archs: list[str]
    # The selected architectures that the SDK's compiler lacks.
    left_out: Sequence[str] = ()
    # By feature: `auto`, `on` or `off`.
    modes: Mapping[str, str]
    # The selected formats that it is built for: its own, the universal wheel's, or both.
    requested_as: Sequence[str]
    # None if the cell is a forecast. Then it has no features either.
    sdk: Sdk | None = None
    features: dict[str, bool] = field(default_factory=dict)
    patches: Sequence[Patch] = ()
    # The project's version, once the source has been read, unless the build finds it by itself.
    version: str | None = None
    # Why it can't be built.
    error: HipshipError | None = None
    # For a cell that merges what several SDKs build, as the universal wheel does: their cells.
    parts: Sequence["BuildCell"] = ()

    @property
    def format_name(self) -> str:
        return self.id.format_name

    @property
    def is_requested(self) -> bool:
        """False if built only to go into a universal wheel, and so not reported or published."""
        return self.format_name in self.requested_as

    @property
    def merged_into(self) -> list[CellId]:
        """The cells, such as the universal wheel's, that merge this build with other SDKs'."""
        merged = [name for name in self.requested_as if name != self.format_name]
        return [CellId(name, name, self.id.variant) for name in merged]

    @cached_property
    def settings(self) -> BuildSettings:
        return self.settings_at(SOURCE)

    def settings_at(self, source: str) -> BuildSettings:
        """Return the cell's [build] settings, with `source` as the value of {source}."""
        config = self.recipe.config
        return settings_for(config, self.id, self.rocm, self.archs, self.version, source)


@dataclass(frozen=True)
class Plan:
    """The cells that a command lists, builds, tests, locks or makes CI jobs of."""

    # What the SDKs build, with the cells that are only parts of merged ones.
    sdk_builds: Sequence[BuildCell]
    merged_builds: Sequence[BuildCell]
    # The selected test cells whose architectures their SDKs have.
    tests: Sequence[TestCell]

    @property
    def builds(self) -> list[BuildCell]:
        """The build cells that were asked for."""
        return [cell for cell in (*self.sdk_builds, *self.merged_builds) if cell.is_requested]

    @property
    def by_sdk(self) -> dict[str, "Plan"]:
        """The plan split by SDK name, without cells that span SDKs, such as a universal wheel."""
        plans = {}
        for name in unique(cell.id.sdk for cell in self.sdk_builds):
            builds = [cell for cell in self.sdk_builds if cell.id.sdk == name]
            plans[name] = Plan(builds, (), [cell for cell in self.tests if cell.id.sdk == name])
        return plans


def make_plan(
    cache: Cache, selection: Selection, *, install: bool, jobs: int, series: Sequence[Patch] = ()
) -> Plan:
    """Return the plan, by probing each SDK. Without `install`, a missing SDK's is predicted.

    Each cell gets the patches of `series` whose conditions it meets. An SDK that can't be had, or
    can't do what is asked, gives an error to its own cells and to no others.
    """
    requests = [SdkRequest.of(selection.recipe, name) for name in selection.sdk_names]

    def plan_sdk(request: SdkRequest) -> list[BuildCell]:
        try:
            if sdk := request.install(cache) if install else request.find(cache):
                return _probe(selection.only([request.name]), sdk, series)
        except (SdkUnavailableError, StepFailedError) as error:
            if install or not isinstance(error, SdkUnavailableError):
                return [replace(cell, error=error) for cell in _forecast(selection, request.name)]
        return _forecast(selection, request.name)

    by_sdk = in_parallel(plan_sdk, requests, jobs)
    for cells in by_sdk:
        _report_left_out(selection, max(cells, key=lambda cell: len(cell.left_out)))
    return _assemble(selection, [cell for cells in by_sdk for cell in cells])


def forecast(selection: Selection) -> Plan:
    """Predict the plan from hipship's data on ROCm releases, with no SDK: the same everywhere."""
    builds = [cell for name in selection.sdk_names for cell in _forecast(selection, name)]
    return _assemble(selection, builds)


def plan_for_sdk(selection: Selection, sdk: Sdk) -> Plan:
    """Return the plan of one SDK that the caller has installed."""
    own = selection.only([sdk.name])
    return _assemble(own, _probe(own, sdk, series=()))


def _assemble(selection: Selection, builds: Sequence[BuildCell]) -> Plan:
    """Make a plan of the per-SDK builds, adding universal wheel cells and the test cells."""
    parts: dict[CellId, list[BuildCell]] = {}
    for cell in builds:
        for merged_id in cell.merged_into:
            parts.setdefault(merged_id, []).append(cell)
    built = {(cell.id.sdk, arch) for cell in builds for arch in cell.archs}
    tests = [cell for cell in selection.cells if (cell.id.sdk, cell.id.arch) in built]
    return Plan(builds, [_merged_cell(*item) for item in parts.items()], tests)


def _merged_cell(cell_id: CellId, parts: Sequence[BuildCell]) -> BuildCell:
    """Return the cell that merges per-SDK builds, with all their archs, features and patches."""
    archs = sort_archs(arch for part in parts for arch in part.archs)
    features = unique(name for part in parts for name in part.features)
    # It is a forecast if any part is.
    first = min(parts, key=lambda part: part.sdk is not None)
    return replace(
        first,
        id=cell_id,
        archs=archs,
        left_out=sort_archs({arch for part in parts for arch in part.left_out} - set(archs)),
        requested_as=[cell_id.format_name],
        features={name: any(part.features.get(name) for part in parts) for name in features},
        patches=list({patch.name: patch for part in parts for patch in part.patches}.values()),
        parts=parts,
    )


def _requested_cells(selection: Selection, rocm: str) -> list[list[BuildCell]]:
    """Return the build cells that one SDK's selection asks for.

    Cells that differ only in their format are in one group, so that they can share an error.
    """
    recipe, order = selection.recipe, selection.formats
    archs: dict[CellId, list[str]] = {}
    for test in selection.cells:
        for name in test.formats:
            cell_id = CellId(test.id.sdk, name, test.id.variant.for_formats(name))
            archs.setdefault(cell_id, []).append(test.id.arch)
    groups: dict[object, list[BuildCell]] = {}
    for cell_id, listed in archs.items():
        modes = modes_for(recipe.config, cell_id, rocm, listed)
        cell = BuildCell(
            id=cell_id,
            recipe=recipe,
            rocm=rocm,
            archs=unique(listed),
            modes={**modes, **selection.flagged_modes},
            requested_as=[cell_id.format_name],
        )
        groups.setdefault((cell_id.variant, *cell.archs, *modes.items()), []).append(cell)
    ordered = sorted(groups.values(), key=lambda cells: order.index(cells[0].format_name))
    return list(map(_with_parts, ordered))


def _with_parts(group: Sequence[BuildCell]) -> list[BuildCell]:
    """Replace a cell of a merged format (universal wheel) with the per-SDK build it needs."""
    by_format: dict[str, list[str]] = {}
    for name in (cell.format_name for cell in group):
        by_format.setdefault(FORMATS[name].merges or name, []).append(name)
    return [
        replace(group[0], id=group[0].id.sibling(name), requested_as=requested)
        for name, requested in by_format.items()
    ]


def _forecast(selection: Selection, name: str) -> list[BuildCell]:
    own, spec = selection.only([name]), selection.recipe.sdks.get(name)
    rocm = spec.rocm if spec else ""
    left_out = [arch for arch in own.archs if rocm and not is_expected_in(arch, rocm)]
    return [
        replace(cell, archs=_without(cell.archs, left_out), left_out=left_out)
        for cells in _requested_cells(own, rocm)
        for cell in cells
    ]


def _probe(selection: Selection, sdk: Sdk, series: Sequence[Patch]) -> list[BuildCell]:
    """Return an SDK's build cells, with the architectures and features that it really has."""
    probed = []
    noted: set[str] = set()
    for cells in _requested_cells(selection, sdk.rocm):
        refusals = {arch: why for arch in cells[0].archs if (why := sdk.why_no_arch(arch))}
        archs = _without(cells[0].archs, list(refusals))
        features, error = _probe_features(selection.recipe, sdk, cells[0].modes, noted)
        if not archs:
            why = refusals[cells[0].archs[0]]
            error = StepFailedError(
                f"SDK {sdk.name} can build none of the architectures: {why}",
                "Add one that it has, or take the SDK out of the matrix.",
            )
        for cell in cells:
            patches = [
                patch
                for patch in series
                if patch.conditions.hold_for(cell.format_name, sdk.rocm, features)
            ]
            cell = replace(cell, archs=archs, left_out=list(refusals), features=features)
            probed.append(replace(cell, sdk=sdk, patches=patches, error=error))
    return probed


def _probe_features(
    recipe: Recipe, sdk: Sdk, modes: Mapping[str, str], noted: set[str]
) -> tuple[dict[str, bool], HipshipError | None]:
    """Return which features are on, and an error if the SDK lacks a required feature's package.

    `noted` collects the features that the user has been told are off.
    """
    features, error = {}, None
    for name, mode in modes.items():
        features[name] = mode != "off"
        package = recipe.config.features[name].needs
        if not (features[name] and package and (refusal := sdk.why_no_package(package))):
            continue
        features[name] = False
        # Only a ROCm is expected to have ROCm's packages.
        if sdk.rocm:
            _refuse_typo(recipe, sdk, name, package)
        if mode == "on":
            error = StepFailedError(
                f"feature {name} is on, but SDK {sdk.name} lacks the CMake package {package}",
                f'Choose another SDK, or let the feature be "auto". The probe said: {refusal}',
            )
        elif sdk.rocm and name not in noted:
            noted.add(name)
            progress.note(f"SDK {sdk.name}: feature {name} is off ({package}: {refusal})")
    return features, error


def _refuse_typo(recipe: Recipe, sdk: Sdk, feature: str, package: str) -> None:
    """Raise if a CMake package's name looks mistyped: it would quietly turn `auto` features off."""
    known = [stem.removeprefix("lib") for stem in rocm_libraries()]
    if meant := likely_typo_of(package, [*known, *sdk.installation.cmake_packages()]):
        raise BadInputError(
            f"{recipe.file}: features.{feature}.needs: "
            f"there is no CMake package {package!r}; did you mean {meant!r}?"
        )


def _report_left_out(selection: Selection, cell: BuildCell) -> None:
    """Tell the user of the architectures that an SDK lacks. Raise if a flag asked for them."""
    if not cell.left_out or (cell.error and not cell.sdk):
        return
    lacks = "lacks" if cell.sdk else "is expected to lack"
    fact = f"the compiler of SDK {cell.id.sdk} {lacks} {', '.join(cell.left_out)}"
    if selection.archs_are_required:
        raise BadInputError(f"--arch: {fact}", "Choose other SDKs with --rocm, or drop it.")
    progress.note(f"{fact}: left out of its cells")


def _without(archs: Iterable[str], left_out: Sequence[str]) -> list[str]:
    return [arch for arch in archs if arch not in left_out]
