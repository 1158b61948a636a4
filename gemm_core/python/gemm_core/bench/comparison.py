"""The settings and results that all benchmark sections share."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass


class UnavailableError(Exception):
    """A benchmark cannot run here, for lack of a GPU, a library, a compiler or memory."""


class WrongResultError(Exception):
    """A call that was to be timed gave a wrong result."""


@dataclass(frozen=True)
class Settings:
    rounds: int
    shrink: int

    def size(self, full: int) -> int:
        """Return a matrix dimension divided by --shrink, and at least 1."""
        return max(full // self.shrink, 1)

    def medians(self, timers: Mapping[str, Callable[[], float]]) -> dict[str, float]:
        """Run each timer once a round and return its median. The order varies, to cancel drift."""
        names = list(timers)
        samples: dict[str, list[float]] = {name: [] for name in names}
        for turn in range(self.rounds):
            first = turn % len(names)
            for name in (names[first:] + names[:first])[:: -1 if turn % 2 else 1]:
                samples[name].append(timers[name]())
        return {name: statistics.median(times) for name, times in samples.items()}


@dataclass(frozen=True)
class Comparison:
    """One benchmark row: gemm-core's time and a competitor's, with an optional speed target."""

    case: str
    ours: str
    ours_us: float
    peer: str
    peer_us: float
    least_ratio: float | None = None
    most_extra_us: float | None = None

    @property
    def ratio(self) -> float:
        """The competitor's time divided by gemm-core's, so above 1 gemm-core is faster."""
        return self.peer_us / self.ours_us

    @property
    def met(self) -> bool | None:
        if self.most_extra_us is not None:
            return self.ours_us - self.peer_us <= self.most_extra_us
        return None if self.least_ratio is None else self.ratio >= self.least_ratio

    def as_json(self) -> dict[str, object]:
        return {**asdict(self), "ratio": self.ratio, "met": self.met}

    def __str__(self) -> str:
        line = (
            f"{self.case:<41} {self.ours:<8} {self.ours_us:9.1f} us  "
            f"{self.peer:<17} {self.peer_us:9.1f} us  {self.ratio:5.3f}x"
        )
        if self.met is None:
            return line
        target = f"{self.least_ratio}x" if self.least_ratio else f"+{self.most_extra_us:g} us"
        return f"{line}  {'meets' if self.met else 'MISSES'} {target}"


def check_error(what: str, error: float, tolerance: float) -> None:
    if not error <= tolerance:  # also true of NaN
        raise WrongResultError(f"{what} has a relative error of {error:.3g}, above {tolerance:g}")
