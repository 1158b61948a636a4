"""Runs test cells side by side: on this machine's GPUs, emulators and CPUs, or on a cluster."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from hipship.build.install import fetch_tools, runtime_requirements
from hipship.executors.base import Cluster
from hipship.python_env.packages import wheels_for
from hipship.rocm.architectures import runs_on
from hipship.testing.attempt import Attempt
from hipship.testing.context import CellGroup, TestContext
from hipship.testing.devices import Device, GpuPool, find_gpus
from hipship.testing.evaluate import Evidence, TestResult, judge
from hipship.testing.installed_artifacts import InstalledArtifacts
from hipship.util import process, progress
from hipship.util.errors import HipshipError, StepFailedError, explaining_os_errors
from hipship.util.parallel import default_jobs, in_parallel

# Running test cells on this machine: on all of its GPUs at once, on emulators, or on the host.


def run_here(
    orders: TestContext,
    groups: Sequence[CellGroup],
    gpus: Sequence[Device],
    jobs: int,
    ended: Callable[[TestResult], None],
) -> list[TestResult]:
    """`jobs` bounds the cells that take CPUs. Each GPU runs one more."""
    machine = _Machine(orders, gpus, jobs)

    def run_cell(bench: InstalledArtifacts, arch: str) -> TestResult:
        process.check_cancelled()
        verdict = judge(orders, bench.group, arch, machine.gather(bench, arch))
        ended(verdict)
        return verdict

    def run_group(group: CellGroup) -> list[TestResult]:
        # A cell waits for its turn in a thread of its own.
        with closing(InstalledArtifacts(orders, group, machine.cpus)) as bench:
            return in_parallel(partial(run_cell, bench), group.archs, len(group.archs))

    at_once = _groups_at_once(groups, jobs + len(gpus))
    return [verdict for each in in_parallel(run_group, groups, at_once) for verdict in each]


def _groups_at_once(groups: Sequence[CellGroup], workers: int) -> int:
    """All of them, unless each format of each takes a copy of its SDK, which has gigabytes."""
    sdks = filter(None, (group.runtime.sdk for group in groups))
    sdk = next((sdk for sdk in sdks if sdk.provider.unpacks_root), None)
    if len(groups) > 1 and sdk and sdk.runtime.copies_sdk(sdk.cache):
        return workers // max(len(group.subjects) for group in groups)
    return len(groups)


def why_not_to_run(group: CellGroup, arch: str) -> list[Attempt]:
    """Builds that failed, and artifacts that lack the architecture."""
    failed = [Attempt(each.id, error=each.error) for each in group.subjects if each.error]
    return failed or [
        Attempt(
            group.cell_id(arch),
            error=StepFailedError(
                f"{subject.id} has no code for {arch}, only for {', '.join(subject.archs)}",
                "Build it for that architecture, or choose others with --arch.",
            ),
        )
        for subject in group.subjects
        if subject.archs and not any(runs_on(code, arch) for code in subject.archs)
    ]


class _Machine:
    def __init__(self, orders: TestContext, gpus: Sequence[Device], jobs: int) -> None:
        self.cpus = threading.Semaphore(jobs)
        self._orders = orders
        self._gpus = gpus if orders.policy.allows("hardware") else ()
        self._pool = GpuPool()

    def gather(self, bench: InstalledArtifacts, arch: str) -> Evidence:
        if trials := why_not_to_run(bench.group, arch):
            return Evidence(trials=trials)
        not_installed = bench.install()
        evidence = self._test(bench, arch) if bench.installed else Evidence("host")
        evidence.trials = [*not_installed, *evidence.trials]
        evidence.seconds += sum(trial.seconds for trial in not_installed)
        return evidence

    def _test(self, bench: InstalledArtifacts, arch: str) -> Evidence:
        """Test the formats that were installed, at the best level that the cell can reach."""
        evidence = Evidence()
        untried = [gpu for gpu in self._gpus if runs_on(arch, gpu.arch)]
        while untried:
            with self._pool.one_of(untried) as gpu:
                if self._run_on(gpu, bench, arch, evidence):
                    return evidence
            untried.remove(gpu)
        emulator = self._orders.emulators.find(bench.group.runtime.name, arch)
        if emulator and self._orders.policy.allows("emulated"):
            with self.cpus:
                if self._run_on(emulator, bench, arch, evidence):
                    return evidence
        evidence.level, evidence.trials = "host", bench.on_host()
        evidence.seconds = sum(trial.seconds for trial in evidence.trials)
        return evidence

    def _run_on(
        self, device: Device, bench: InstalledArtifacts, arch: str, evidence: Evidence
    ) -> bool:
        """Says whether the probe kernel ran there, and with it the tests."""
        cell, started = bench.group.cell_id(arch), time.monotonic()
        with progress.step(f"test {cell} on {device.name}") as step:
            try:
                name = bench.probe(device, arch)
            except HipshipError as error:
                step.failed = True
                evidence.obstacles.append(f"on {device.name}, {error.message}")
                evidence.probe_logs += [error.log] if error.log else []
                progress.note(f"{cell}: {evidence.obstacles[-1]}")
                return False
            evidence.level, evidence.device = device.level, f"{device.name}: {name}"
            evidence.trials = bench.on_gpu(device, arch)
            evidence.seconds = time.monotonic() - started
            step.failed = any(trial.has_failed for trial in evidence.trials)
        return True


# Running test cells as jobs on a cluster.


def run_on_cluster(
    orders: TestContext,
    groups: Sequence[CellGroup],
    cluster: Cluster,
    ended: Callable[[TestResult], None],
) -> list[TestResult]:
    def run(job: tuple[str, CellGroup, str | None]) -> list[TestResult]:
        name, group, gpu = job
        trials = why_not_to_run(group, group.archs[0])
        try:
            verdicts = [] if trials else _submit(orders, cluster, name, group, gpu)
        except HipshipError as error:
            trials = [Attempt(name, error=error)]
        if trials:
            verdicts = [judge(orders, group, arch, Evidence(trials=trials)) for arch in group.archs]
        for verdict in verdicts:
            ended(verdict)
        return verdicts

    jobs = [job for group in groups for job in _jobs(orders, group, cluster)]
    found = {v.record.id: v for each in in_parallel(run, jobs, cluster.max_jobs) for v in each}
    return [found[group.cell_id(arch)] for group in groups for arch in group.archs]


def _jobs(
    orders: TestContext, group: CellGroup, cluster: Cluster
) -> Iterator[tuple[str, CellGroup, str | None]]:
    """One for each cell that gets a GPU or an emulator, and one for all the others."""
    policy, on_host = orders.policy, []
    for arch in group.archs:
        has_gpu = policy.allows("hardware") and cluster.has_gpus_for(arch)
        is_emulated = policy.allows("emulated") and orders.emulators.find(group.runtime.name, arch)
        if has_gpu or is_emulated or why_not_to_run(group, arch):
            yield group.cell_id(arch), replace(group, archs=[arch]), arch if has_gpu else None
        else:
            on_host.append(arch)
    if on_host:
        yield group.cell_id("host"), replace(group, archs=on_host), None


def _submit(
    orders: TestContext, cluster: Cluster, name: str, group: CellGroup, gpu: str | None
) -> list[TestResult]:
    with explaining_os_errors(), progress.step(f"test {name}"):
        # What a node's own Python lacks, only the node knows.
        if (sdk := group.runtime.sdk) and sdk.provider.is_sandboxed:
            for facts in (subject.facts(sdk) for subject in group.subjects):
                fetch_tools(sdk, wheels_for(sdk, runtime_requirements(orders.recipe, facts)))
        # Jobs on several machines can't append to the same logs.
        own = replace(orders, logs=orders.logs / name.replace(":", "_"))
        own.logs.mkdir()
        return cluster.call(name, gpu, partial(_work, own, group, has_gpu=bool(gpu)))


def _work(orders: TestContext, group: CellGroup, *, has_gpu: bool) -> list[TestResult]:
    """A job that asked for no GPU leaves alone any that its node has."""
    gpus = find_gpus(group.archs) if has_gpu else []
    return run_here(orders, [group], gpus, default_jobs(), lambda _: None)
