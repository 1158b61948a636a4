"""Test cells: an SDK and an architecture, judged by every format that was built there."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from hipship.base.errors import HipshipError
from hipship.base.parallel import in_parallel
from hipship.matrix.build import BuildResult
from hipship.matrix.host import HostRun, run_on_host
from hipship.matrix.plan import Target
from hipship.recipe.loader import Recipe


@dataclass(frozen=True)
class Verdict:
    target: Target
    arch: str
    status: Literal["passed", "failed", "skipped"]
    # None if a build failed, so that nothing, or not everything, was run.
    level: Literal["host"] | None
    reason: str
    description: str
    # By the build cell that they come from.
    errors: dict[str, HipshipError]

    @property
    def id(self) -> str:
        return self.target.cell_id(self.arch)


def run_tests(recipe: Recipe, builds: Sequence[BuildResult], jobs: int) -> list[Verdict]:
    def run(build: BuildResult) -> HostRun:
        if build.error or build.cell is None:
            return HostRun(error=build.error)
        return run_on_host(build.cell, build.originals, build.target.archs)

    runs = list(zip(builds, in_parallel(run, builds, jobs), strict=True))
    targets = {build.target.name: build.target for build in builds}.values()
    return [
        _judge(recipe, target, arch, [pair for pair in runs if pair[0].target is target])
        for target in targets
        for arch in target.archs or target.left_out
    ]


def _judge(
    recipe: Recipe, target: Target, arch: str, runs: list[tuple[BuildResult, HostRun]]
) -> Verdict:
    errors = {build.id: run.error for build, run in runs if run.error}
    lines = {
        build.format_name: run.descriptions[arch] for build, run in runs if arch in run.descriptions
    }
    if len(set(lines.values())) > 1:
        description = " | ".join(f"{name}: {line}" for name, line in lines.items())
    else:
        description = next(iter(lines.values()), "")
    status: Literal["passed", "failed", "skipped"]
    if errors:
        status, reason = "failed", "; ".join(f"{at}: {why.message}" for at, why in errors.items())
    elif recipe.config.test.command:
        status, reason = "passed", "no GPU took part"
    else:
        status, reason = "skipped", "it installs and loads, but the recipe has no test.command"
    level: Literal["host"] | None = None if any(build.error for build, _ in runs) else "host"
    return Verdict(target, arch, status, level, reason, description, errors)
