"""What each SDK makes of a selection: its architectures, its features and its cells."""

from dataclasses import dataclass, field, replace

from hipship.base import progress
from hipship.base.cache import Cache
from hipship.base.errors import BadInputError, HipshipError, SdkUnavailableError, StepFailedError
from hipship.base.parallel import in_parallel
from hipship.base.suggest import near_miss
from hipship.matrix.selection import Selection
from hipship.rocm.architectures import is_expected_in
from hipship.rocm.libraries import rocm_libraries
from hipship.sdk import probe
from hipship.sdk.installed import Sdk
from hipship.sdk.toolbox import SdkRequest, Toolbox


@dataclass(frozen=True)
class Target:
    """One SDK's part of the matrix. Without a toolbox it is a forecast, or has an error."""

    name: str
    rocm: str
    archs: list[str]
    left_out: list[str]
    features: dict[str, bool] = field(default_factory=dict)
    toolbox: Toolbox | None = None
    error: HipshipError | None = None

    @property
    def folder_name(self) -> str:
        return f"rocm{self.name}"

    def cell_id(self, format_or_arch: str) -> str:
        return f"{self.folder_name}-{format_or_arch}"


def make_plan(cache: Cache, selection: Selection, *, install: bool, jobs: int) -> list[Target]:
    """An SDK that can't be had, or can't do what is asked, fails its own cells and no others."""

    def plan_one(request: SdkRequest) -> Target:
        try:
            toolbox = request.install(cache) if install else request.find(cache)
            return _probed(toolbox, selection) if toolbox else _forecast(request, selection)
        except (SdkUnavailableError, StepFailedError) as error:
            return replace(_forecast(request, selection), error=error)

    requests = [SdkRequest.of(selection.recipe, name) for name in selection.sdks]
    targets = in_parallel(plan_one, requests, jobs)
    for target in targets:
        if target.left_out and (target.toolbox or not target.error):
            _report_left_out(target, selection)
    return targets


def _report_left_out(target: Target, selection: Selection) -> None:
    lacks = "lacks" if target.toolbox else "is expected to lack"
    fact = f"the compiler of SDK {target.name} {lacks} {', '.join(target.left_out)}"
    if selection.archs_are_required:
        raise BadInputError(f"--arch: {fact}", "Choose other SDKs with --rocm, or drop it.")
    progress.note(f"{fact}: left out of its cells")


def _forecast(request: SdkRequest, selection: Selection) -> Target:
    archs = [arch for arch in selection.archs if is_expected_in(arch, request.spec.rocm)]
    left_out = [arch for arch in selection.archs if arch not in archs]
    return Target(request.name, request.spec.rocm, archs, left_out)


def _refuse_mistyped(package: str, feature: str, sdk: Sdk, selection: Selection) -> None:
    """A slip would turn an `auto` feature off in every SDK, and the proof would agree."""
    known = [stem.removeprefix("lib") for stem in rocm_libraries()]
    if meant := near_miss(package, [*known, *sdk.installation.cmake_packages()]):
        raise BadInputError(
            f"{selection.recipe.file}: features.{feature}.needs: "
            f"there is no CMake package {package!r}; did you mean {meant!r}?"
        )


def _probed(toolbox: Toolbox, selection: Selection) -> Target:
    cache, sdk = toolbox.cache, toolbox.sdk
    refusals = {arch: probe.why_no_arch(cache, sdk, arch) for arch in selection.archs}
    archs = [arch for arch in selection.archs if not refusals[arch]]
    features, error = {}, None
    for name, mode in selection.modes.items():
        package = selection.recipe.config.features[name].needs
        refusal = probe.why_no_package(cache, sdk, package) if package and mode != "off" else ""
        if package and refusal:
            _refuse_mistyped(package, name, sdk, selection)
        features[name] = mode != "off" and not refusal
        if refusal and mode == "auto":
            progress.note(f"SDK {sdk.name}: feature {name} is off ({package}: {refusal})")
        elif refusal:
            error = StepFailedError(
                f"feature {name} is on, but SDK {sdk.name} lacks the CMake package {package}",
                f'Choose another SDK, or let the feature be "auto". The probe said: {refusal}',
            )
    if not archs:
        error = StepFailedError(
            f"SDK {sdk.name} can build none of the architectures: {refusals[selection.archs[0]]}",
            "Add one that it has, or take the SDK out of the matrix.",
        )
    left_out = [arch for arch in selection.archs if refusals[arch]]
    return Target(sdk.name, sdk.rocm, archs, left_out, features, toolbox, error)
