"""Running test cells as jobs on a cluster."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from hipship.base import progress
from hipship.base.errors import HipshipError, explaining_os_errors
from hipship.base.parallel import default_jobs, in_parallel
from hipship.matrix.executor import Cluster
from hipship.matrix.install import fetch_tools
from hipship.matrix.requirements import runtime_requirements
from hipship.runner.devices import find_gpus
from hipship.runner.judge import Evidence, TestResult, judge
from hipship.runner.local import run_here, why_not_to_run
from hipship.runner.orders import CellGroup, TestContext
from hipship.runner.trial import Attempt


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
        if (toolbox := group.runtime.toolbox) and toolbox.sdk.provider != "local":
            for facts in (subject.facts(toolbox) for subject in group.subjects):
                fetch_tools(toolbox, toolbox.wheels(runtime_requirements(orders.recipe, facts)))
        # Jobs on several machines can't append to the same logs.
        own = replace(orders, logs=orders.logs / name.replace(":", "_"))
        own.logs.mkdir()
        return cluster.call(name, gpu, partial(_work, own, group, has_gpu=bool(gpu)))


def _work(orders: TestContext, group: CellGroup, *, has_gpu: bool) -> list[TestResult]:
    """A job that asked for no GPU leaves alone any that its node has."""
    gpus = find_gpus(group.archs) if has_gpu else []
    return run_here(orders, [group], gpus, default_jobs(), lambda _: None)
