"""Tunes a list of shapes on one model of GPU, and divides the time budget among them."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from gemm_core._terminal import StatusPrinter
from gemm_core.tune.candidates import FAULTS, TRITON, Candidate, CandidateId, PlanInfo, Trial
from gemm_core.tune.device_group import ShapeError
from gemm_core.tune.search import Search, TuningTask, choose_winner
from gemm_core.tune.tuning_file import TuningEntry, shape_json
from gemm_core.tune.workers import Deadline, StoppedError, WorkerError

SECONDS_PER_SHAPE = 50
_MIN_SECONDS = 1.0  # any less would all go to creating the operands
_MAX_SECONDS_FOR_ROUNDS, _CALLS_IN_A_FINAL = 1.0, 150
_MIN_TIME_LIMIT = 1.0  # seconds for a call, beyond those reserved for the final rounds


@dataclass
class ShapeResult:
    """The outcome of tuning one GEMM: the winning kernel, or why it failed or is unfinished."""

    task: TuningTask
    status: str = "unfinished"
    entry: TuningEntry | None = None
    reason: str | None = "the budget ran out first"
    seconds: float = 0
    code: bytes = field(default=b"", repr=False)
    """The code object, if a Triton kernel won."""

    def as_json(self) -> dict[str, Any]:
        entry, trials = self.entry, self.task.trials.items()
        return {
            "shape": shape_json(self.task.shape),
            "device": self.task.devices.setup.device,
            "status": self.status,
            "reason": self.reason,
            "seconds": round(self.seconds, 2),
            "candidates": dict(Counter(trial.status for _, trial in trials)),
            "faults": [
                {**candidate_id._asdict(), "status": trial.status, "detail": trial.detail}
                for candidate_id, trial in trials
                if trial.status in FAULTS
            ],
            "entry": entry and entry.as_json(),
        }

    def __str__(self) -> str:
        if not (entry := self.entry):
            return f"{self.task.shape}: {self.status}: {self.reason}"
        default = f"{entry.default_microseconds or 0:.1f} us in {entry.default_backend}"
        text = f"the default stays, {default}"
        if not entry.is_default:
            gain = (entry.default_microseconds or 0) / entry.microseconds
            against = f"{gain:.2f}x the default's {default}" if gain else "the default failed"
            text = f"{entry.microseconds:.1f} us in {entry.backend} ({entry.kernel}); {against}"
        if (triton := entry.best.get(TRITON)) and entry.source != TRITON:
            text += f"; Triton's best is {triton.microseconds:.1f} us"
        effort = f"{len(self.task.trials)} candidates, {self.seconds:.1f} s"
        return f"{entry.shape}: {text} [{self.reason or effort}]"


def share_of_time(seconds_left: float, work: float, work_left: float) -> float:
    """Return the seconds to tune one GEMM, in proportion to its FLOPs. Unused time carries over."""
    return min(max(seconds_left * work / work_left, _MIN_SECONDS), seconds_left)


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


class Session:
    """Tunes a list of GEMMs in turn on one GPU model, saving each result as it finishes."""

    def __init__(
        self,
        tasks: list[TuningTask],
        deadline: Deadline,
        progress: StatusPrinter,
        save: Callable[[list[ShapeResult]], None],
        verbose: bool,
    ) -> None:
        self.results = [ShapeResult(task) for task in tasks]
        self._deadline, self._progress, self._save = deadline, progress, save
        self._verbose = verbose

    def run(self) -> None:
        """Tune the GEMMs with the most total FLOPs first, in case the run is cut short."""
        waiting = [result for result in self.results if not _resume(result)]
        self._save([result for result in self.results if result.entry])
        waiting.sort(key=_work, reverse=True)
        work_left = sum(map(_work, waiting))
        for index, result in enumerate(waiting):
            options, start = result.task.options, time.monotonic()
            seconds = math.inf if options.exhaustive else SECONDS_PER_SHAPE
            if options.budget:
                seconds = share_of_time(self._deadline.left(), _work(result), work_left)
            work_left -= _work(result)
            try:
                self._tune(result, Deadline(seconds), len(waiting) - index - 1)
            except (ShapeError, WorkerError) as error:
                result.status, result.reason = "failed", str(error)
            except StoppedError:
                return
            result.seconds = time.monotonic() - start
            self._save([result])

    def _tune(self, result: ShapeResult, allowance: Deadline, shapes_after: int) -> None:
        task, best = result.task, [""]

        def on_trial(candidate_id: CandidateId, trial: Trial) -> None:
            if trial.status in (*FAULTS, "late") or self._verbose:
                name = f"{task.shape}: {candidate_id.source} {candidate_id.name or 'default'}"
                ending = f"{trial.microseconds:.2f} us" if trial.microseconds else "skipped"
                self._progress.note(f"{name}: {ending} ({trial.status}: {trial.detail})")
            if trial.status == "ok":
                best[0] = f", best {task.best_time():.1f} us in {task.ranking()[0].source}"

        def status() -> str:
            left = min(allowance.left() + shapes_after * SECONDS_PER_SHAPE, self._deadline.left())
            left = self._deadline.left() if task.options.budget else left
            place = f"[{len(self.results) - shapes_after}/{len(self.results)}] {task.shape}"
            ending = "" if left == math.inf else f", at most {_duration(left)} left"
            return f"{place}: {len(task.trials)} tried{best[0]}{ending}"

        task.on_trial = on_trial
        if task.why_no_triton:
            self._progress.note(task.why_no_triton)
        with self._progress.showing(status):
            search = Search(task)
            default, reserve = _measure_default(task)
            rounds = min(_MAX_SECONDS_FOR_ROUNDS, allowance.left() / 10)

            def time_limit() -> float:
                """Return one measurement's timeout, leaving time to restart and pick a winner."""
                spare = self._deadline.left() - rounds - reserve
                return max(spare / 2, _MIN_TIME_LIMIT + reserve)

            search.run(Deadline(allowance.left() - rounds - reserve), time_limit)
            entry, code = choose_winner(task, default, rounds)
        task.journal.add_result(task.key, task.search_key, entry, code)
        _set_entry(result, entry, code, None)


def _resume(result: ShapeResult) -> bool:
    """Load a GEMM's stored timings and winner from the journal. Return whether it had a winner."""
    task = result.task
    task.load_trials()
    if stored := task.journal.result(task.key, task.search_key):
        _set_entry(result, *stored, "from an earlier run")
    return stored is not None


def _work(result: ShapeResult) -> int:
    return result.task.shape.calls * result.task.shape.flops


def _set_entry(result: ShapeResult, entry: TuningEntry, code: bytes, remark: str | None) -> None:
    result.status = "default" if entry.is_default else "tuned"
    result.entry = replace(entry, shape=result.task.shape)  # with this run's `calls`
    result.code, result.reason = code, remark


def _measure_default(task: TuningTask) -> tuple[CandidateId, float]:
    """Time untuned `matmul`. Return its kernel's id, and seconds to save for picking a winner."""
    info = task.devices.call(task.shape, "describe", Candidate(None))
    if not isinstance(info, PlanInfo):
        raise ShapeError(info)
    default, start = CandidateId(info.backend, ""), time.monotonic()
    trial = task.trials.get(default)
    if trial is None or trial.status not in FAULTS:
        trial = task.devices.measure(task.shape, Candidate(info.backend)).result()
        task.record(default, trial)
    checks = 3 * (time.monotonic() - start) if trial.microseconds else 0
    return default, 0.3 + checks + _CALLS_IN_A_FINAL * (trial.microseconds or 0) / 1e6
