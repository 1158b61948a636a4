"""Turns the selected cells into the build and test jobs of a pipeline, for any CI system."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from hipship.config.cells import CellId, directory_name, for_arch
from hipship.config.loader import Recipe
from hipship.config.model import Runner
from hipship.plan.plan import forecast
from hipship.plan.selection import Selection
from hipship.rocm.architectures import is_nvidia
from hipship.rocm.kfd import VISIBILITY_VARIABLES
from hipship.sdk.provider import SdkRequest
from hipship.testing.journal import CellName, CellRecord, RunRecord
from hipship.util import progress
from hipship.util.files import digest_of

_NOT_FOR_FORKS = "it did not run: a fork gets none of the project's own runners"


@dataclass(frozen=True)
class Job:
    """One run of `hipship build` or `hipship test` in a pipeline."""

    name: str
    # The name of the build job that makes its artifacts, and of the directory that holds them.
    directory: str
    # No flag has a space or needs quotes.
    flags: Sequence[str]
    # For the CI system's cache of SDKs. None for a job that needs no SDK.
    cache_key: str | None
    # Empty for the CPU runner.
    labels: Sequence[str] = ()
    image: str | None = None
    is_sandboxed: bool = True
    # One of the architectures whose GPUs it needs. None if it needs no GPU.
    gpu_arch: str | None = None

    @property
    def container_options(self) -> str:
        """The `docker run` options that give the job its GPUs, and namespaces for a sandbox."""
        # Devices and --privileged each give it every GPU, so it must learn which are the runner's.
        # With no value, Docker leaves an unset variable unset. An empty one would hide them all.
        options = [f"--env {name}" for name in VISIBILITY_VARIABLES]
        if self.gpu_arch and is_nvidia(self.gpu_arch):
            options.append("--gpus all")
        elif self.gpu_arch:
            options.append("--device /dev/kfd --device /dev/dri")
        if self.is_sandboxed:
            options.append("--privileged")
        return " ".join(options)

    @property
    def needs_own_runner(self) -> bool:
        """Whether the job has runner labels, or relies on a ROCm installed on the runner itself."""
        return bool(self.labels) or not (self.is_sandboxed or self.image)


@dataclass(frozen=True)
class Jobs:
    builds: Sequence[Job]
    tests: Sequence[Job]
    # The results that the summary job must find.
    expected: RunRecord
    # The results of the cells that a fork's pipeline leaves out.
    skipped: Sequence[CellRecord]


def plan_jobs(selection: Selection, tier: str | None, is_fork: bool = False) -> Jobs:
    """Return a pipeline's jobs. Cells are predicted, since the job that calls this has no SDK.

    A fork of the repository gets only the jobs that any CPU runner can do.
    """
    recipe = selection.recipe
    builds, tests, build_ids, tested, built_only, skipped = [], [], [], [], [], []
    for sdk, plan in forecast(selection).by_sdk.items():
        cells = [cell.id for cell in plan.tests]
        by_runner = _group_by_runner(recipe, cells)
        runners = [runner for runner, _ in by_runner]
        build = _build_job(recipe, sdk, tier, runners) if cells else None
        if not build:
            why = "it has no architecture, or no runner to build it"
            progress.note(f"{directory_name(sdk)} is left out: {why}")
            continue
        if is_fork and build.needs_own_runner:
            skipped += [CellName.of(cell) for cell in cells]
            continue
        builds.append(build)
        build_ids += [str(cell.id) for cell in plan.sdk_builds]
        for runner, own in by_runner:
            test = _test_job(recipe, build, runner, own)
            names = [CellName.of(cell, runner.on) for cell in own]
            if is_fork and (test.needs_own_runner or runner.require != "host"):
                skipped += names
            else:
                tests.append(test)
                tested += names
        with_runner = {cell for _, own in by_runner for cell in own}
        built_only += [CellName.of(cell) for cell in cells if cell not in with_runner]
    expected = RunRecord(
        package=recipe.config.package.name,
        elsewhere=tested,
        builds=build_ids,
        built_only=built_only,
    )
    records = [
        CellRecord(**dict(name), status="skipped", reason=_NOT_FOR_FORKS) for name in skipped
    ]
    return Jobs(builds, tests, expected, records)


def _group_by_runner(recipe: Recipe, cells: Sequence[CellId]) -> list[tuple[Runner, list[CellId]]]:
    """Group test cells by their [ci.runners] entry. Cells with no entry are left out.

    Each group becomes one job, which uses all the GPUs of its runner.
    """
    groups: dict[str, tuple[Runner, list[CellId]]] = {}
    for cell in cells:
        if runner := for_arch(recipe.config.ci.runners, cell.arch):
            _, group = groups.setdefault(runner.model_dump_json(), (runner, []))
            group.append(cell)
    return list(groups.values())


def _build_job(recipe: Recipe, sdk: str, tier: str | None, runners: Sequence[Runner]) -> Job | None:
    name, request = directory_name(sdk), SdkRequest.of(recipe, sdk)
    # --rocm would add every architecture to an SDK that only matrix.include names.
    flags = [f"--only={sdk}", f"--tier={tier}"] if tier else [f"--only={sdk}"]
    if request.provider.is_sandboxed:
        return Job(name, name, flags, _cache_key(request))
    if not runners:
        return None
    # A CPU runner has no SDK of its own, so a runner of the tests builds.
    return Job(name, name, flags, None, runners[0].labels, runners[0].image, is_sandboxed=False)


def _test_job(recipe: Recipe, build: Job, runner: Runner, cells: Sequence[CellId]) -> Job:
    first, *others = cells
    name = str(first).replace(":", "_")
    flags = [*build.flags, f"--require={runner.require}", *(f"--cell={cell}" for cell in cells)]
    request = SdkRequest.of(recipe, runner.on or first.sdk)
    if request.name != first.sdk:
        flags.append(f"--on={request.name}")
    return Job(
        name=f"{name}-and-{len(others)}-more" if others else name,
        directory=build.directory,
        flags=flags,
        cache_key=_cache_key(request) if request.provider.is_sandboxed else None,
        labels=runner.labels,
        image=runner.image,
        is_sandboxed=request.provider.is_sandboxed,
        gpu_arch=first.arch if runner.require == "hardware" else None,
    )


def _cache_key(request: SdkRequest) -> str:
    """Return the key of an SDK in the CI system's cache.

    Unless a lock pins Debian's packages, it changes once a week, so that the SDK gets the newest.
    """
    state: list[object] = [request.locked.model_dump() if request.locked else None]
    if not request.locked or request.locked.leaves_debian_free:
        state.append(f"{datetime.now(UTC):%G-%V}")
    digest = digest_of([request.spec.model_dump(), request.extras, state])
    return f"hipship-sdk-{request.name}-{digest[:16]}"
