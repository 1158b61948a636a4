"""Measures a search's leaders again beside the default, and decides which to keep."""

import statistics
from collections.abc import Sequence

from gemm_core.tune.entries import Best, TuningEntry
from gemm_core.tune.records import TRITON, CandidateId, PlanInfo
from gemm_core.tune.rig import ShapeError
from gemm_core.tune.subject import TuningTask
from gemm_core.tune.workers import WorkerError

MIN_NOISE = 0.015
_LEADERS, _LEADERS_IN_TRITON = 6, 4
_EXPORTED_LIBRARIES = ("hipblaslt", "rocblas")


def gain_and_noise(default: Sequence[float], times: Sequence[float]) -> tuple[float, float]:
    """Return the median gain over the default in paired rounds, and its interquartile range."""
    ratios = [theirs / ours for theirs, ours in zip(default, times, strict=True)]
    low, middle, high = statistics.quantiles(ratios, n=4)
    return middle - 1, max((high - low) / middle, MIN_NOISE)


def _finalists(task: TuningTask, default: CandidateId) -> list[CandidateId]:
    """Return the default and the fastest candidates, overall and of each exported source.

    A library's best solution is exported to its own file, even if another back end wins.
    """
    chosen = [default, *task.ranking()[:_LEADERS], *task.ranking(TRITON)[:_LEADERS_IN_TRITON]]
    for library in _EXPORTED_LIBRARIES:
        chosen += [CandidateId(library, ""), *task.ranking(library)[:2]]
    timed = {finalist for finalist, trial in task.trials.items() if trial.microseconds}
    return [finalist for finalist in dict.fromkeys(chosen) if finalist in timed]


def _rounds(
    task: TuningTask, default: CandidateId, seconds: float
) -> dict[CandidateId, list[float]]:
    finalists = _finalists(task, default)
    candidates = [task.candidate(finalist) for finalist in finalists]
    rounds = task.devices.call(task.shape, "compare", candidates, seconds) if finalists else []
    return dict(zip(finalists, rounds, strict=True))


class _FinalRounds:
    """The final rounds, in which the finalists are timed again side by side."""

    def __init__(self, task: TuningTask, default: CandidateId, seconds: float) -> None:
        self._task = task
        try:
            self.rounds = _rounds(task, default, seconds)
        except WorkerError:
            # Run them one by one, to find the one that fails and leave it out.
            for finalist in _finalists(task, default):
                trial = task.devices.measure(task.shape, task.candidate(finalist)).result()
                task.record(finalist, trial)
            self.rounds = _rounds(task, default, seconds)
        self.times = {finalist: statistics.median(times) for finalist, times in self.rounds.items()}
        self._correct: dict[CandidateId, bool] = {}

    def _is_correct(self, candidate_id: CandidateId) -> bool:
        if candidate_id not in self._correct:
            task = self._task
            trial = task.devices.check(task.shape, task.candidate(candidate_id))
            if trial:
                task.record(candidate_id, trial)
            self._correct[candidate_id] = trial is None
        return self._correct[candidate_id]

    def winner(self, default: CandidateId | None, source: str | None = None) -> CandidateId | None:
        """Return the fastest correct candidate that is the default or beats it beyond the noise."""
        for finalist in sorted(self.times, key=self.times.__getitem__):
            if source not in (None, finalist.source):
                continue
            if default in self.rounds and finalist != default and self._is_correct(default):
                gain, noise = gain_and_noise(self.rounds[default], self.rounds[finalist])
                if gain <= noise:
                    continue
            if self._is_correct(finalist):
                return finalist
        return None

    def default_time(self, default: CandidateId) -> float | None:
        return self.times[default] if default in self.times and self._is_correct(default) else None


def choose_winner(
    task: TuningTask, default: CandidateId, seconds: float
) -> tuple[TuningEntry, bytes]:
    """Run the final rounds. Return the shape's entry, and the winner's code if it is Triton's."""
    try:
        final = _FinalRounds(task, default, seconds)
        if not (winner := final.winner(default)):
            raise ShapeError("no candidate computes it correctly")
        candidate = task.candidate(winner)
        info: PlanInfo = task.devices.call(task.shape, "describe", candidate)
    except WorkerError as error:
        raise ShapeError(f"the fastest candidates failed in the final rounds: {error}") from None
    best = {}
    for source in (*_EXPORTED_LIBRARIES, TRITON):
        # An export launches the winner's code with this config, even if another timed faster.
        has_won = source == winner.source == TRITON
        if leader := winner if has_won else final.winner(CandidateId(source, ""), source):
            best[source] = Best(
                leader.name, task.trials[leader].detail, round(final.times[leader], 3)
            )
    default_time = final.default_time(default)
    others = [
        finalist
        for finalist in sorted(final.times, key=final.times.__getitem__)
        if finalist != default
    ]
    other = winner if winner != default or not others else others[0]
    noise = gain_and_noise(final.rounds[default if default_time else other], final.rounds[other])[1]
    entry = TuningEntry(
        problem=info.problem,
        device=info.device,
        libraries=info.libraries,
        backend=info.backend,
        settings=candidate.settings,
        kernel=info.kernel,
        code_name=candidate.settings.split()[0].removeprefix("triton=") if candidate.code else "",
        shape=task.shape,
        source=winner.source,
        microseconds=round(final.times[winner], 3),
        default_backend=default.source,
        default_microseconds=default_time and round(default_time, 3),
        noise=round(noise, 4),
        all_libraries=task.devices.setup.libraries,
        best=best,
    )
    return entry, candidate.code
