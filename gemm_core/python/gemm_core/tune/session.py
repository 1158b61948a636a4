"""Tunes a list of shapes on one model of GPU, and divides the time budget among them."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from gemm_core.tune.entries import Entry, shape_facts
from gemm_core.tune.progress import Progress
from gemm_core.tune.records import FAULTS, TRITON, Candidate, Contender, PlanInfo, Trial
from gemm_core.tune.rig import ShapeError
from gemm_core.tune.search import Search
from gemm_core.tune.subject import Subject
from gemm_core.tune.verdict import decide
from gemm_core.tune.workers import Deadline, StoppedError, WorkerError

SECONDS_PER_SHAPE = 50
_LEAST_SECONDS = 1.0  # any less would all go to creating the operands
_MOST_SECONDS_FOR_ROUNDS, _CALLS_IN_A_FINAL = 1.0, 150
_MIN_TIME_LIMIT = 1.0  # seconds for a call, beyond those reserved for the final rounds


@dataclass
class Outcome:
    """How the tuning of one shape ended."""

    subject: Subject
    status: str = "unfinished"
    entry: Entry | None = None
    reason: str | None = "the budget ran out first"
    seconds: float = 0
    code: bytes = field(default=b"", repr=False)
    """The code object, if a Triton kernel won."""

    def as_json(self) -> dict[str, Any]:
        entry, trials = self.entry, self.subject.trials.items()
        return {
            "shape": shape_facts(self.subject.shape),
            "device": self.subject.rig.setup.device,
            "status": self.status,
            "reason": self.reason,
            "seconds": round(self.seconds, 2),
            "candidates": dict(Counter(trial.status for _, trial in trials)),
            "faults": [
                {**contender._asdict(), "status": trial.status, "detail": trial.detail}
                for contender, trial in trials
                if trial.status in FAULTS
            ],
            "entry": entry and entry.as_json(),
        }

    def __str__(self) -> str:
        if not (entry := self.entry):
            return f"{self.subject.shape}: {self.status}: {self.reason}"
        default = f"{entry.default_microseconds or 0:.1f} us in {entry.default_backend}"
        text = f"the default stays, {default}"
        if not entry.is_default:
            gain = (entry.default_microseconds or 0) / entry.microseconds
            against = f"{gain:.2f}x the default's {default}" if gain else "the default failed"
            text = f"{entry.microseconds:.1f} us in {entry.backend} ({entry.kernel}); {against}"
        if (triton := entry.best.get(TRITON)) and entry.source != TRITON:
            text += f"; Triton's best is {triton.microseconds:.1f} us"
        effort = f"{len(self.subject.trials)} candidates, {self.seconds:.1f} s"
        return f"{entry.shape}: {text} [{self.reason or effort}]"


def share_of_time(seconds_left: float, work: float, work_left: float) -> float:
    """Return a shape's seconds, in proportion to its work. Later shapes get what it leaves."""
    return min(max(seconds_left * work / work_left, _LEAST_SECONDS), seconds_left)


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


class Session:
    def __init__(
        self,
        subjects: list[Subject],
        deadline: Deadline,
        progress: Progress,
        save: Callable[[list[Outcome]], None],
        verbose: bool,
    ) -> None:
        self.outcomes = [Outcome(subject) for subject in subjects]
        self._deadline, self._progress, self._save = deadline, progress, save
        self._verbose = verbose

    def run(self) -> None:
        """Tune the shapes with the most work first, in case the run is cut short."""
        waiting = [outcome for outcome in self.outcomes if not _resume(outcome)]
        self._save([outcome for outcome in self.outcomes if outcome.entry])
        waiting.sort(key=_work, reverse=True)
        work_left = sum(map(_work, waiting))
        for index, outcome in enumerate(waiting):
            options, start = outcome.subject.options, time.monotonic()
            seconds = math.inf if options.exhaustive else SECONDS_PER_SHAPE
            if options.budget:
                seconds = share_of_time(self._deadline.left(), _work(outcome), work_left)
            work_left -= _work(outcome)
            try:
                self._tune(outcome, Deadline(seconds), len(waiting) - index - 1)
            except (ShapeError, WorkerError) as error:
                outcome.status, outcome.reason = "failed", str(error)
            except StoppedError:
                return
            outcome.seconds = time.monotonic() - start
            self._save([outcome])

    def _tune(self, outcome: Outcome, allowance: Deadline, shapes_after: int) -> None:
        subject, best = outcome.subject, [""]

        def on_trial(contender: Contender, trial: Trial) -> None:
            if trial.status in (*FAULTS, "late") or self._verbose:
                name = f"{subject.shape}: {contender.source} {contender.name or 'default'}"
                ending = f"{trial.microseconds:.2f} us" if trial.microseconds else "skipped"
                self._progress.note(f"{name}: {ending} ({trial.status}: {trial.detail})")
            if trial.status == "ok":
                best[0] = f", best {subject.best_time():.1f} us in {subject.ranking()[0].source}"

        def status() -> str:
            left = min(allowance.left() + shapes_after * SECONDS_PER_SHAPE, self._deadline.left())
            left = self._deadline.left() if subject.options.budget else left
            place = f"[{len(self.outcomes) - shapes_after}/{len(self.outcomes)}] {subject.shape}"
            ending = "" if left == math.inf else f", at most {_duration(left)} left"
            return f"{place}: {len(subject.trials)} tried{best[0]}{ending}"

        subject.on_trial = on_trial
        if subject.why_no_triton:
            self._progress.note(subject.why_no_triton)
        with self._progress.showing(status):
            search = Search(subject)
            default, reserve = _measure_default(subject)
            rounds = min(_MOST_SECONDS_FOR_ROUNDS, allowance.left() / 10)

            def patience() -> float:
                """Return a call's limit, which leaves time for a new worker and the final."""
                spare = self._deadline.left() - rounds - reserve
                return max(spare / 2, _MIN_TIME_LIMIT + reserve)

            search.run(Deadline(allowance.left() - rounds - reserve), patience)
            entry, code = decide(subject, default, rounds)
        subject.journal.add_verdict(subject.key, subject.search_key, entry, code)
        _set_entry(outcome, entry, code, None)


def _resume(outcome: Outcome) -> bool:
    """Load a shape's trials and result from the journal. Return whether it was finished."""
    subject = outcome.subject
    subject.recall_trials()
    if stored := subject.journal.verdict(subject.key, subject.search_key):
        _set_entry(outcome, *stored, "from an earlier run")
    return stored is not None


def _work(outcome: Outcome) -> int:
    return outcome.subject.shape.calls * outcome.subject.shape.flops


def _set_entry(outcome: Outcome, entry: Entry, code: bytes, remark: str | None) -> None:
    outcome.status = "default" if entry.is_default else "tuned"
    outcome.entry = replace(entry, shape=outcome.subject.shape)  # with this run's `calls`
    outcome.code, outcome.reason = code, remark


def _measure_default(subject: Subject) -> tuple[Contender, float]:
    """Time untuned `matmul`. Return its candidate, and the seconds to reserve for the final."""
    info = subject.rig.ask(subject.shape, "describe", Candidate(None))
    if not isinstance(info, PlanInfo):
        raise ShapeError(info)
    default, start = Contender(info.backend, ""), time.monotonic()
    trial = subject.trials.get(default)
    if trial is None or trial.status not in FAULTS:
        trial = subject.rig.measure(subject.shape, Candidate(info.backend)).result()
        subject.record(default, trial)
    checks = 3 * (time.monotonic() - start) if trial.microseconds else 0
    return default, 0.3 + checks + _CALLS_IN_A_FINAL * (trial.microseconds or 0) / 1e6
