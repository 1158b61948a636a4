"""What each SDK makes of a selection: its architectures, its features and its cells."""

from dataclasses import dataclass, field, replace

from hipship.config import cells
from hipship.config.cells import PLAIN, Variant
from hipship.config.overrides import CellFacts
from hipship.plan.selection import Selection, Slice, slices_of
from hipship.rocm.architectures import is_expected_in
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
    near_miss,
)
from hipship.util.parallel import in_parallel


@dataclass(frozen=True)
class Target:
    """Build cells of one SDK that differ in their format alone.

    Without an SDK it is a forecast, or has an error.
    """

    name: str
    rocm: str
    archs: list[str]
    left_out: list[str]
    formats: list[str]
    features: dict[str, bool] = field(default_factory=dict)
    sdk: Sdk | None = None
    error: HipshipError | None = None
    variant: Variant = PLAIN

    @property
    def is_installed(self) -> bool:
        return bool(self.sdk)

    @property
    def directory_name(self) -> str:
        return cells.directory_name(self.name)

    def cell_id(self, format_or_arch: str) -> str:
        return cells.cell_id(self.name, format_or_arch, self.variant)

    def facts(self, format_name: str) -> CellFacts:
        return CellFacts(self.name, self.rocm, format_name, self.archs, self.variant)


def make_plan(cache: Cache, selection: Selection, *, install: bool, jobs: int) -> list[Target]:
    """An SDK that can't be had, or can't do what is asked, fails its own cells and no others."""

    def plan_one(name: str) -> list[Target]:
        try:
            request = requests[name]
            sdk = request.install(cache) if install else request.find(cache)
            return probed_targets(sdk, selection) if sdk else forecasts(name, selection)
        except (SdkUnavailableError, StepFailedError) as error:
            is_forecast = isinstance(error, SdkUnavailableError) and not install
            own = None if is_forecast else error
            return [replace(each, error=own) for each in forecasts(name, selection)]

    requests = {name: SdkRequest.of(selection.recipe, name) for name in selection.parts}
    by_sdk = in_parallel(plan_one, list(selection.parts), jobs)
    for targets in by_sdk:
        target = max(targets, key=lambda each: len(each.left_out))
        if target.left_out and (target.is_installed or not target.error):
            _report_left_out(target, selection)
    return [target for targets in by_sdk for target in targets]


def _report_left_out(target: Target, selection: Selection) -> None:
    lacks = "lacks" if target.is_installed else "is expected to lack"
    fact = f"the compiler of SDK {target.name} {lacks} {', '.join(target.left_out)}"
    if selection.archs_are_required:
        raise BadInputError(f"--arch: {fact}", "Choose other SDKs with --rocm, or drop it.")
    progress.note(f"{fact}: left out of its cells")


def forecast(name: str, selection: Selection) -> Target:
    """The same on every machine, whatever is installed."""
    part, spec = selection.parts[name], selection.recipe.sdks.get(name)
    rocm = spec.rocm if spec else ""
    archs = [arch for arch in part.archs if not rocm or is_expected_in(arch, rocm)]
    left_out = [arch for arch in part.archs if arch not in archs]
    return Target(name, rocm, archs, left_out, part.formats)


def forecasts(name: str, selection: Selection) -> list[Target]:
    whole = forecast(name, selection)
    return [
        replace(
            whole,
            archs=[arch for arch in each.archs if arch in whole.archs],
            formats=each.formats,
            variant=each.variant,
        )
        for each in slices_of(selection.parts[name], selection.recipe.config, name, whole.rocm)
    ]


def _modes(selection: Selection, each: Slice) -> dict[str, str]:
    overridden = {name: mode for name, mode in each.modes.items() if name not in selection.flagged}
    return selection.modes | overridden


def _refuse_mistyped(package: str, feature: str, sdk: Sdk, selection: Selection) -> None:
    """A slip would turn an `auto` feature off in every SDK, and the proof would agree."""
    known = [stem.removeprefix("lib") for stem in rocm_libraries()]
    if meant := near_miss(package, [*known, *sdk.installation.cmake_packages()]):
        raise BadInputError(
            f"{selection.recipe.file}: features.{feature}.needs: "
            f"there is no CMake package {package!r}; did you mean {meant!r}?"
        )


def probed_targets(sdk: Sdk, selection: Selection) -> list[Target]:
    noted = set[str]()
    slices = slices_of(selection.parts[sdk.name], selection.recipe.config, sdk.name, sdk.rocm)
    return [_probed(sdk, selection, each, noted) for each in slices]


def _probed(sdk: Sdk, selection: Selection, part: Slice, noted: set[str]) -> Target:
    refusals = {arch: sdk.why_no_arch(arch) for arch in part.archs}
    archs = [arch for arch in part.archs if not refusals[arch]]
    features, error = {}, None
    for name, mode in _modes(selection, part).items():
        package = selection.recipe.config.features[name].needs
        refusal = sdk.why_no_package(package) if package and mode != "off" else ""
        if package and refusal and sdk.rocm:
            _refuse_mistyped(package, name, sdk, selection)
        features[name] = mode != "off" and not refusal
        if refusal and mode == "auto" and name not in noted and sdk.rocm:
            noted.add(name)
            progress.note(f"SDK {sdk.name}: feature {name} is off ({package}: {refusal})")
        elif refusal and mode == "on":
            error = StepFailedError(
                f"feature {name} is on, but SDK {sdk.name} lacks the CMake package {package}",
                f'Choose another SDK, or let the feature be "auto". The probe said: {refusal}',
            )
    if not archs:
        error = StepFailedError(
            f"SDK {sdk.name} can build none of the architectures: {refusals[part.archs[0]]}",
            "Add one that it has, or take the SDK out of the matrix.",
        )
    left_out = [arch for arch in part.archs if refusals[arch]]
    return Target(
        sdk.name,
        sdk.rocm,
        archs,
        left_out,
        part.formats,
        features,
        sdk,
        error,
        variant=part.variant,
    )
