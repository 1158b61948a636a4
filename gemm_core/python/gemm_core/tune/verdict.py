"""Measures a search's leaders again beside the default, and decides which to keep."""

import statistics
from collections.abc import Sequence

from gemm_core.tune.entries import Best, Entry
from gemm_core.tune.records import TRITON, Contender, PlanInfo
from gemm_core.tune.rig import ShapeError
from gemm_core.tune.subject import Subject
from gemm_core.tune.workers import WorkerError

LEAST_NOISE = 0.015
_LEADERS, _LEADERS_IN_TRITON = 6, 4
_EXPORTED_LIBRARIES = ("hipblaslt", "rocblas")


def gain_and_noise(default: Sequence[float], times: Sequence[float]) -> tuple[float, float]:
    """Return the median gain over the default in paired rounds, and its interquartile range."""
    ratios = [theirs / ours for theirs, ours in zip(default, times, strict=True)]
    low, middle, high = statistics.quantiles(ratios, n=4)
    return middle - 1, max((high - low) / middle, LEAST_NOISE)


def _finalists(subject: Subject, default: Contender) -> list[Contender]:
    """Return the default and the fastest candidates, overall and of each exported source.

    A library's best solution is exported to its own file, even if another back end wins.
    """
    chosen = [default, *subject.ranking()[:_LEADERS], *subject.ranking(TRITON)[:_LEADERS_IN_TRITON]]
    for library in _EXPORTED_LIBRARIES:
        chosen += [Contender(library, ""), *subject.ranking(library)[:2]]
    timed = {finalist for finalist, trial in subject.trials.items() if trial.microseconds}
    return [finalist for finalist in dict.fromkeys(chosen) if finalist in timed]


def _rounds(subject: Subject, default: Contender, seconds: float) -> dict[Contender, list[float]]:
    finalists = _finalists(subject, default)
    candidates = [subject.candidate(finalist) for finalist in finalists]
    rounds = subject.rig.ask(subject.shape, "compare", candidates, seconds) if finalists else []
    return dict(zip(finalists, rounds, strict=True))


class _Final:
    """The final rounds, in which the finalists are timed again side by side."""

    def __init__(self, subject: Subject, default: Contender, seconds: float) -> None:
        self._subject = subject
        try:
            self.rounds = _rounds(subject, default, seconds)
        except WorkerError:
            # Run them one by one, to find the one that fails and leave it out.
            for finalist in _finalists(subject, default):
                trial = subject.rig.measure(subject.shape, subject.candidate(finalist)).result()
                subject.record(finalist, trial)
            self.rounds = _rounds(subject, default, seconds)
        self.times = {finalist: statistics.median(times) for finalist, times in self.rounds.items()}
        self._correct: dict[Contender, bool] = {}

    def _is_correct(self, contender: Contender) -> bool:
        if contender not in self._correct:
            subject = self._subject
            trial = subject.rig.check(subject.shape, subject.candidate(contender))
            if trial:
                subject.record(contender, trial)
            self._correct[contender] = trial is None
        return self._correct[contender]

    def winner(self, default: Contender | None, source: str | None = None) -> Contender | None:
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

    def default_time(self, default: Contender) -> float | None:
        return self.times[default] if default in self.times and self._is_correct(default) else None


def decide(subject: Subject, default: Contender, seconds: float) -> tuple[Entry, bytes]:
    """Run the final rounds. Return the shape's entry, and the winner's code if it is Triton's."""
    try:
        final = _Final(subject, default, seconds)
        if not (winner := final.winner(default)):
            raise ShapeError("no candidate computes it correctly")
        candidate = subject.candidate(winner)
        info: PlanInfo = subject.rig.ask(subject.shape, "describe", candidate)
    except WorkerError as error:
        raise ShapeError(f"the fastest candidates failed in the final rounds: {error}") from None
    best = {}
    for source in (*_EXPORTED_LIBRARIES, TRITON):
        # An export launches the winner's code with this config, even if another timed faster.
        has_won = source == winner.source == TRITON
        if leader := winner if has_won else final.winner(Contender(source, ""), source):
            best[source] = Best(
                leader.name, subject.trials[leader].detail, round(final.times[leader], 3)
            )
    default_time = final.default_time(default)
    others = [
        finalist
        for finalist in sorted(final.times, key=final.times.__getitem__)
        if finalist != default
    ]
    other = winner if winner != default or not others else others[0]
    noise = gain_and_noise(final.rounds[default if default_time else other], final.rounds[other])[1]
    entry = Entry(
        problem=info.problem,
        device=info.device,
        libraries=info.libraries,
        backend=info.backend,
        settings=candidate.settings,
        kernel=info.kernel,
        code_name=candidate.settings.split()[0].removeprefix("triton=") if candidate.code else "",
        shape=subject.shape,
        source=winner.source,
        microseconds=round(final.times[winner], 3),
        default_backend=default.source,
        default_microseconds=default_time and round(default_time, 3),
        noise=round(noise, 4),
        all_libraries=subject.rig.setup.libraries,
        best=best,
    )
    return entry, candidate.code
