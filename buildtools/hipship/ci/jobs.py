"""A tier of the matrix as the jobs of a pipeline, for any CI system."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from hipship.config.cells import cell_id, for_arch, is_cuda
from hipship.config.model import Runner
from hipship.plan.plan import Target, forecast, forecasts
from hipship.plan.selection import Selection
from hipship.registry import per_sdk_formats
from hipship.rocm.kfd import VISIBILITY_VARIABLES
from hipship.sdk.provider import SdkRequest
from hipship.testing.journal import CellName, CellRecord, RunRecord
from hipship.util import progress
from hipship.util.files import digest_of

_NOT_FOR_FORKS = "it did not run: a fork gets none of the project's own runners"


@dataclass(frozen=True)
class Job:
    name: str
    # The build job, and the folder, that its artifacts come from.
    directory: str
    # For `hipship build` or `hipship test`. No word has a space or needs quotes.
    flags: Sequence[str]
    # None for a job that needs no SDK.
    cache_key: str | None
    # Empty for the CPU runner.
    labels: Sequence[str] = ()
    image: str | None = None
    is_sandboxed: bool = True
    is_on_gpu: bool = False

    @property
    def container_options(self) -> str:
        """What Docker needs to give the job its GPUs, and namespaces for a sandbox."""
        # Devices and --privileged each give it every GPU, so it must learn which are the runner's.
        # With no value, Docker leaves an unset variable unset. An empty one would hide them all.
        options = [f"--env {name}" for name in VISIBILITY_VARIABLES]
        if self.is_on_gpu and is_cuda(self.directory):
            options.append("--gpus all")
        elif self.is_on_gpu:
            options.append("--device /dev/kfd --device /dev/dri")
        if self.is_sandboxed:
            options.append("--privileged")
        return " ".join(options)

    @property
    def needs_own_runner(self) -> bool:
        """Whether it names a runner, or needs a ROCm that neither an SDK nor an image brings."""
        return bool(self.labels) or not (self.is_sandboxed or self.image)


@dataclass(frozen=True)
class Jobs:
    builds: list[Job]
    tests: list[Job]
    # What the summary job must find.
    expected: RunRecord
    # The results of the cells that a fork's pipeline leaves out.
    skipped: list[CellRecord]


def plan_jobs(selection: Selection, tier: str | None, is_fork: bool = False) -> Jobs:
    """Return a tier's jobs, by forecast, since the set-up job has no SDK.

    A fork gets only the jobs that any CPU runner can do.
    """
    jobs = Jobs([], [], RunRecord(package=selection.recipe.config.package.name), [])
    for target in (forecast(name, selection) for name in selection.parts):
        # --rocm would add every architecture to an SDK that only matrix.include names.
        flags = [f"--only={target.name}", *([f"--tier={tier}"] if tier else [])]
        shares, directory = _shares(selection, target), target.directory_name
        if _is_sandboxed(selection, target.name) and target.archs:
            build = Job(directory, directory, flags, _cache_key(selection, target.name))
        elif shares:
            # A CPU runner has no ROCm or CUDA of its own, so the GPU's own builds.
            runner = shares[0][0]
            build = Job(
                directory, directory, flags, None, runner.labels, runner.image, is_sandboxed=False
            )
        else:
            progress.note(
                f"{directory} is left out: it has no architecture, or no runner to build it"
            )
            continue
        if is_fork and build.needs_own_runner:
            jobs.skipped.extend(map(_skipped, _names(selection, target)))
            continue
        tested = {cell.id for _, cells in shares for cell in cells}
        jobs.builds.append(build)
        for runner, cells in shares:
            test = _test_job(selection, build, runner, cells)
            if is_fork and (test.needs_own_runner or runner.require != "host"):
                jobs.skipped.extend(map(_skipped, cells))
            else:
                jobs.tests.append(test)
                jobs.expected.elsewhere.extend(cells)
        for each in forecasts(target.name, selection):
            jobs.expected.builds.extend(map(each.cell_id, per_sdk_formats(each.formats)))
        jobs.expected.built_only.extend(c for c in _names(selection, target) if c.id not in tested)
    return jobs


def _skipped(cell: CellName) -> CellRecord:
    return CellRecord(**cell.model_dump(), status="skipped", reason=_NOT_FOR_FORKS)


def _names(selection: Selection, target: Target) -> list[CellName]:
    return [
        CellName(id=cell_id(target.name, arch, variant), rocm=target.name, arch=arch)
        for variant, part in selection.parts[target.name].by_variant.items()
        for arch in part.archs
        if arch in target.archs
    ]


def _shares(selection: Selection, target: Target) -> list[tuple[Runner, list[CellName]]]:
    """The cells that go to the same runner are one job, which uses all of its GPUs."""
    shares: dict[str, tuple[Runner, list[CellName]]] = {}
    for cell in _names(selection, target):
        if runner := for_arch(selection.recipe.config.ci.runners, cell.arch):
            _, cells = shares.setdefault(runner.model_dump_json(), (runner, []))
            cells.append(
                cell.model_copy(update={"on": None if runner.on == cell.rocm else runner.on})
            )
    return list(shares.values())


def _test_job(selection: Selection, build: Job, runner: Runner, cells: list[CellName]) -> Job:
    first, *others = cells
    flags = [*build.flags, f"--require={runner.require}", *(f"--cell={c.id}" for c in cells)]
    runtime = first.on or first.rocm
    is_sandboxed = _is_sandboxed(selection, runtime)
    return Job(
        name=first.id.replace(":", "_") + (f"-and-{len(others)}-more" if others else ""),
        directory=build.directory,
        flags=[*flags, *([f"--on={first.on}"] if first.on else [])],
        cache_key=_cache_key(selection, runtime) if is_sandboxed else None,
        labels=runner.labels,
        image=runner.image,
        is_sandboxed=is_sandboxed,
        is_on_gpu=runner.require == "hardware",
    )


def _is_sandboxed(selection: Selection, sdk: str) -> bool:
    return SdkRequest.of(selection.recipe, sdk).provider.is_sandboxed


def _cache_key(selection: Selection, sdk: str) -> str:
    """Unless a lock pins them, an SDK moves to Debian's newest packages once a week."""
    request = SdkRequest.of(selection.recipe, sdk)
    state: list[object] = [request.locked and request.locked.model_dump()]
    if not request.locked or request.locked.leaves_debian_free:
        state.append(f"{datetime.now(UTC):%G-%V}")
    return f"hipship-sdk-{sdk}-{digest_of([request.spec.model_dump(), request.extras, state])[:16]}"
