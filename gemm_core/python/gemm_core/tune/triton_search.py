"""Which Triton config to compile or to measure next, and when to stop. It runs nothing itself."""

import math
from typing import Any

import numpy as np

from gemm_core.shapes import Shape
from gemm_core.tune import space
from gemm_core.tune.configs import Config
from gemm_core.tune.forecast import TimePredictor, model_microseconds
from gemm_core.tune.options import Options
from gemm_core.tune.targets import Target

_MAX_CONFIGS = 8000
_MAX_KERNELS_WITHOUT_GAIN = 32  # the search stops after this many kernels in a row gain nothing
_MIN_KERNELS = 32  # before this many, the predictor cannot know its model's error
_GAIN = 1.01
# How far to lower a prediction, in standard deviations. Measuring is far cheaper than compiling.
_OPTIMISM_TO_COMPILE, _OPTIMISM_TO_MEASURE = 1.5, 3


def searched_space(shape: Shape, target: Target, options: Options) -> space.Space:
    """Return the configs to search, after pruning and --sample."""
    whole = space.space_of(shape, target)
    part = space.sample_of(whole, options.sample, options.seed) if options.sample else whole
    return part if options.exhaustive else space.without_spilling(shape, target, part)


class TritonSearch:
    """Chooses which config to compile or measure next, and when to stop. It runs nothing.

    Configs are tried in order of their predicted time, lowered by its uncertainty.
    """

    def __init__(self, shape: Shape, target: Target, options: Options) -> None:
        table = searched_space(shape, target, options).configs
        modelled = model_microseconds(shape, target, table)
        self._exhaustive = options.exhaustive
        order = np.argsort(modelled, kind="stable")[: None if self._exhaustive else _MAX_CONFIGS]
        self._configs = [Config(*row) for row in table[order].tolist()]
        self._rows = {config: row for row, config in enumerate(self._configs)}
        self._predictor = TimePredictor(table[order], modelled[order])
        kernels: dict[Config, int] = {}
        self._kernel_of = np.array(
            [kernels.setdefault(config.compiled_part, len(kernels)) for config in self._configs],
            int,
        )
        self._kernels = kernels
        self._requested, self._ready, self._timed = np.zeros((3, len(kernels)), bool)
        self._untried = np.ones(len(order), bool)
        self._measured: dict[int, float] = {}
        self._best, self._kernels_since_gain = math.inf, 0
        self._estimate: tuple[Any, Any] | None = None

    def _most_promising(self, allowed: Any, optimism: float, must_improve: bool) -> int | None:
        """Return the row of the best untried config. With `must_improve`, it must beat the best."""
        if not (rows := np.flatnonzero(allowed & self._untried)).size:
            return None
        if self._exhaustive:
            return int(rows[0])
        self._estimate = self._estimate or self._predictor.estimate(self._measured)
        times, uncertainty = self._estimate
        bounds = times[rows] / uncertainty[rows] ** optimism
        if must_improve and bounds.min() * _GAIN > self._best:
            return None
        return int(rows[bounds.argmin()])

    @property
    def has_given_up(self) -> bool:
        return self._kernels_since_gain >= _MAX_KERNELS_WITHOUT_GAIN and not self._exhaustive

    def next_to_compile(self) -> Config | None:
        if self.has_given_up:
            return None
        row = self._most_promising(
            ~self._requested[self._kernel_of],
            _OPTIMISM_TO_COMPILE,
            self._requested.sum() >= _MIN_KERNELS,
        )
        if row is None:
            return None
        self._requested[self._kernel_of[row]] = True
        return self._configs[row].compiled_part

    def next_to_measure(self) -> Config | None:
        """Return the next config to measure, or None. Each compiled kernel is measured once."""
        row = self._most_promising((self._ready & ~self._timed)[self._kernel_of], 1, False)
        if row is None:
            row = self._most_promising(self._ready[self._kernel_of], _OPTIMISM_TO_MEASURE, True)
        if row is None:
            return None
        self._start(row)
        return self._configs[row]

    def _start(self, row: int) -> None:
        self._untried[row] = False
        self._kernels_since_gain += not self._timed[self._kernel_of[row]]
        self._timed[self._kernel_of[row]] = True

    def add_compiled(self, config: Config) -> None:
        self._ready[self._kernels[config]] = True

    def rule_out(self, config: Config) -> None:
        """Rule out the configs of a kernel that spills, does not compile, or fails."""
        if (kernel := self._kernels.get(config.compiled_part)) is not None:
            self._untried[self._kernel_of == kernel] = False
            self._kernels_since_gain += not self._timed[kernel] and self._best < math.inf

    def add_time(self, config: Config, microseconds: float) -> None:
        """Record a config's time, from this run or an earlier one."""
        if (row := self._rows.get(config)) is None:
            return
        self._start(row)
        self._measured[row], self._estimate = microseconds, None
        if microseconds * _GAIN < self._best:
            self._kernels_since_gain = 0
        self._best = min(self._best, microseconds)
