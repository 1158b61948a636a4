"""`--benchmark` and `--compare_wo_tuning`: runs each shape as it stands, with no search."""

import math
import statistics
from dataclasses import dataclass
from typing import Any

from gemm_core.tune.configs import stated_config
from gemm_core.tune.entries import shape_facts
from gemm_core.tune.records import TRITON, Candidate, Contender, PlanInfo
from gemm_core.tune.rig import ShapeError
from gemm_core.tune.subject import Subject
from gemm_core.tune.workers import WorkerError

_CSV_HEADER = "trans,M,N,K,TFLOPS,us"
_SECONDS_FOR_ROUNDS = 1.0


@dataclass
class Run:
    """The result of --benchmark or --compare_wo_tuning for one shape."""

    subject: Subject
    kernel: str | None = None
    microseconds: float | None = None
    default_microseconds: float | None = None
    failure: str | None = None

    def csv_row(self) -> str:
        shape, microseconds = self.subject.shape, self.microseconds or math.nan
        orders = "".join("N" if by_column else "T" for by_column in (shape.col_a, shape.col_b))
        teraflops = shape.flops / microseconds / 1e6
        return f"{orders},{shape.m},{shape.n},{shape.k},{teraflops:.4g},{microseconds:.3f}"

    def as_json(self) -> dict[str, Any]:
        return {
            "shape": shape_facts(self.subject.shape),
            "device": self.subject.rig.setup.device,
            "status": "failed" if self.failure else "correct",
            "reason": self.failure,
            "kernel": self.kernel,
            "microseconds": self.microseconds,
            "default_microseconds": self.default_microseconds,
        }

    def __str__(self) -> str:
        if self.failure:
            return f"{self.subject.shape}: failed: {self.failure}"
        text = f"{self.subject.shape}: correct in {self.kernel}"
        if self.microseconds and self.default_microseconds:
            ratio = self.default_microseconds / self.microseconds
            text += f"; {self.microseconds:.1f} us, {ratio:.2f}x the untuned default"
        return text


def csv_of(runs: list[Run]) -> str:
    return "\n".join([_CSV_HEADER, *(run.csv_row() for run in runs if not run.failure), ""])


def is_our_csv(text: str) -> bool:
    return text.startswith(_CSV_HEADER + "\n")


def start_compiling(subjects: list[Subject]) -> None:
    for subject in subjects:
        if subject.target and (config := stated_config(subject.shape.config)):
            subject.compile(config)


def _untuned(subject: Subject) -> Candidate:
    """Return the default candidate of the first back end that takes the shape."""
    for candidate in map(Candidate, subject.rig.setup.libraries):
        if isinstance(subject.rig.ask(subject.shape, "describe", candidate), PlanInfo):
            return candidate
    raise ShapeError("no back end serves it")


def run_as_given(subject: Subject, timed: bool) -> Run:
    """Check, and optionally time, a shape's Triton config, or else what `matmul` runs."""
    rig, shape, run = subject.rig, subject.shape, Run(subject)
    try:
        config = stated_config(shape.config)
        candidate = subject.candidate(Contender(TRITON, config.name)) if config else Candidate(None)
        info = rig.ask(shape, "describe", candidate)
        if not isinstance(info, PlanInfo):
            raise ShapeError(info)
        run.kernel = f"{info.backend} ({info.kernel})"
        if trial := rig.check(shape, candidate):
            raise ShapeError(f"{trial.status}: {trial.detail}")
        if timed:
            rounds = rig.ask(shape, "compare", [candidate, _untuned(subject)], _SECONDS_FOR_ROUNDS)
            run.microseconds, run.default_microseconds = map(statistics.median, rounds)
    except (ShapeError, WorkerError) as error:
        run.failure = str(error)
    return run
