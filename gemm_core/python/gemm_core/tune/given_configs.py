"""`--benchmark` and `--compare_wo_tuning`: runs each shape as it stands, with no search."""

import math
import statistics
from dataclasses import dataclass
from typing import Any

from gemm_core.tune.configs import config_from_yaml
from gemm_core.tune.entries import shape_json
from gemm_core.tune.records import TRITON, Candidate, CandidateId, PlanInfo
from gemm_core.tune.rig import ShapeError
from gemm_core.tune.subject import TuningTask
from gemm_core.tune.workers import WorkerError

_CSV_HEADER = "trans,M,N,K,TFLOPS,us"
_SECONDS_FOR_ROUNDS = 1.0


@dataclass
class CheckResult:
    """The result of --benchmark or --compare_wo_tuning for one shape."""

    task: TuningTask
    kernel: str | None = None
    microseconds: float | None = None
    default_microseconds: float | None = None
    failure: str | None = None

    def csv_row(self) -> str:
        shape, microseconds = self.task.shape, self.microseconds or math.nan
        orders = "".join("N" if by_column else "T" for by_column in (shape.col_a, shape.col_b))
        teraflops = shape.flops / microseconds / 1e6
        return f"{orders},{shape.m},{shape.n},{shape.k},{teraflops:.4g},{microseconds:.3f}"

    def as_json(self) -> dict[str, Any]:
        return {
            "shape": shape_json(self.task.shape),
            "device": self.task.devices.setup.device,
            "status": "failed" if self.failure else "correct",
            "reason": self.failure,
            "kernel": self.kernel,
            "microseconds": self.microseconds,
            "default_microseconds": self.default_microseconds,
        }

    def __str__(self) -> str:
        if self.failure:
            return f"{self.task.shape}: failed: {self.failure}"
        text = f"{self.task.shape}: correct in {self.kernel}"
        if self.microseconds and self.default_microseconds:
            ratio = self.default_microseconds / self.microseconds
            text += f"; {self.microseconds:.1f} us, {ratio:.2f}x the untuned default"
        return text


def benchmark_csv(runs: list[CheckResult]) -> str:
    return "\n".join([_CSV_HEADER, *(run.csv_row() for run in runs if not run.failure), ""])


def is_our_csv(text: str) -> bool:
    return text.startswith(_CSV_HEADER + "\n")


def start_compiling(tasks: list[TuningTask]) -> None:
    for task in tasks:
        if task.target and (config := config_from_yaml(task.shape.config)):
            task.compile(config)


def _untuned(task: TuningTask) -> Candidate:
    """Return the default candidate of the first back end that takes the shape."""
    for candidate in map(Candidate, task.devices.setup.libraries):
        if isinstance(task.devices.call(task.shape, "describe", candidate), PlanInfo):
            return candidate
    raise ShapeError("no back end serves it")


def run_as_given(task: TuningTask, timed: bool) -> CheckResult:
    """Check, and optionally time, a shape's Triton config, or else what `matmul` runs."""
    devices, shape, run = task.devices, task.shape, CheckResult(task)
    try:
        config = config_from_yaml(shape.config)
        candidate = task.candidate(CandidateId(TRITON, config.name)) if config else Candidate(None)
        info = devices.call(shape, "describe", candidate)
        if not isinstance(info, PlanInfo):
            raise ShapeError(info)
        run.kernel = f"{info.backend} ({info.kernel})"
        if trial := devices.check(shape, candidate):
            raise ShapeError(f"{trial.status}: {trial.detail}")
        if timed:
            rounds = devices.call(
                shape, "compare", [candidate, _untuned(task)], _SECONDS_FOR_ROUNDS
            )
            run.microseconds, run.default_microseconds = map(statistics.median, rounds)
    except (ShapeError, WorkerError) as error:
        run.failure = str(error)
    return run
