"""The search through Triton configs: the space, its pruning, predicted times and the order."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gemm_core._constants import DTYPE_SIZES
from gemm_core.shapes import Shape
from gemm_core.tune.options import Options
from gemm_core.tune.triton_config import SCRATCH_BYTES, Config, Target

Table = NDArray[np.int64]
"""A row for each config, and a column for each of its parameters."""

_BLOCKS = (16, 32, 64, 128, 256)
_GROUPS = (1, 2, 4, 8, 16, 32)
_SPLITS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 18, 24)
_REGISTERS_FOR_ADDRESSES = 16

_LAUNCH, _LOAD_LATENCY, _STEP = 2.5, 0.7, 0.03  # microseconds
_CACHE_SPEED = 2.2  # times that of memory

# For each parameter, the number of doublings after which two configs behave quite differently.
_LENGTH_SCALES = np.array([1.5, 1.5, 2, 12, 1.5, 1.5, 1.5, 3, 1.5, 2])
_MODEL_ERROR, _NOISE = 0.25, 0.02  # of the logarithm of a time
_MAX_POINTS = 300

_MAX_CONFIGS = 8000
_MAX_KERNELS_WITHOUT_GAIN = 32  # the search stops after this many kernels in a row gain nothing
_MIN_KERNELS = 32  # before this many, the predictor cannot know its model's error
_GAIN = 1.01
# How far to lower a prediction, in standard deviations. Measuring is far cheaper than compiling.
_OPTIMISM_TO_COMPILE, _OPTIMISM_TO_MEASURE = 1.5, 3


class Space(NamedTuple):
    """The Triton configs left to search for a GEMM. `size` is their number before pruning."""

    configs: Table
    size: int
    pruned: dict[str, int]
    """The number of configs that each rule removed, of those that the earlier rules left."""


def _parameter_values(shape: Shape, target: Target) -> list[tuple[int, ...]]:
    blocks = [_BLOCKS, _BLOCKS, _BLOCKS[1:] if DTYPE_SIZES[shape.dtype_a] == 1 else _BLOCKS]
    if not target.is_amd:
        return [*blocks, _GROUPS, _SPLITS, (1, 2, 4, 8), (2, 3, 4, 5), (0,), (16,), (1,)]
    instructions = (16, 32) if target.has_mfma else (16,)
    packs = (1, 2) if target.arch.startswith(("gfx90", "gfx94")) else (1,)
    return [*blocks, _GROUPS, _SPLITS, (1, 2, 4, 8), (1, 2, 3), (0, 2), instructions, packs]


def reads_shared_memory(shape: Shape, target: Target, table: Table) -> Any:
    """Tell for each config whether Hopper's wgmma applies, which needs 64 rows and four warps."""
    has_type = shape.dtype_a != "float32" or shape.allow_tf32
    return (table[:, 0] >= 64) & (table[:, 5] >= 4) & (target.arch == "sm_90" and has_type)


def shared_bytes(shape: Shape, target: Target, table: Table) -> Any:
    """Return a lower bound on the shared memory that each Triton config needs for its tiles."""
    rows, columns, depth, _, _, _, stages, *_ = table.T
    tiles = np.maximum(stages - 1, 1) + reads_shared_memory(shape, target, table)
    return (rows + columns) * depth * DTYPE_SIZES[shape.dtype_a] * tiles


def registers(shape: Shape, target: Target, table: Table) -> Any:
    """Return each config's minimum registers per thread: accumulators, and on AMD staged tiles."""
    rows, columns, depth, _, _, warps, *_ = table.T
    staged = (rows + columns) * depth * DTYPE_SIZES[shape.dtype_a] // 4 * target.is_amd
    return (rows * columns + staged) // (warps * target.lanes) + _REGISTERS_FOR_ADDRESSES


def _rules(shape: Shape, target: Target, table: Table) -> Iterator[tuple[str, Any]]:
    """Yield each pruning rule's name, and a mask of the configs that it removes."""
    rows, columns, depth, group, split, _, _, _, instruction, _ = table.T
    sides = ((rows, shape.m), (columns, shape.n), (depth, shape.k))
    # A matrix instruction may pay off even on a smaller matrix, and Hopper's takes 64 rows.
    fits = [block <= max(2 * length - 1, 64) for block, length in sides]
    yield "a block is far larger than the matrix", ~np.logical_and.reduce(fits)
    yield "a block is smaller than the instruction", np.minimum(rows, columns) < instruction
    yield "the group is taller than the matrix", group >= 2 * -(-shape.m // rows)
    steps = -(-shape.k // depth)
    tiles = shape.batch * -(-shape.m // rows) * -(-shape.n // columns)
    too_large = split * float(shape.batch * shape.m * shape.n * 4) > SCRATCH_BYTES
    pointless = (tiles > 4 * target.units) | ((split - 1) * -(-steps // split) >= steps)
    yield "the split of k is empty, needless or too large", (split > 1) & (too_large | pointless)
    yield "shared memory", shared_bytes(shape, target, table) > target.shared_bytes


def space_of(shape: Shape, target: Target) -> Space:
    """Return the Triton configs left for a GEMM after pruning oversized and pointless ones."""
    values = [np.array(choices, np.int64) for choices in _parameter_values(shape, target)]
    table = np.stack(np.meshgrid(*values, indexing="ij")).reshape(len(values), -1).T
    left, pruned = np.ones(len(table), bool), {}
    for rule, rejects in _rules(shape, target, table):
        pruned[rule] = int((left & rejects).sum())
        left &= ~rejects
    return Space(table[left], len(table), pruned)


def without_spilling(shape: Shape, target: Target, space: Space) -> Space:
    """Remove the configs that must spill registers. They run slowly, and compile more slowly."""
    table = space.configs
    warps, waves = table[:, 5], table[:, 7]
    threads = np.maximum(warps, 4 * waves) * target.lanes  # a unit has four SIMDs
    limit = np.minimum(target.registers_per_thread, target.registers_per_unit // threads)
    fits = registers(shape, target, table) <= limit
    return Space(table[fits], space.size, space.pruned | {"registers": int((~fits).sum())})


def model_microseconds(shape: Shape, target: Target, table: Table) -> NDArray[np.float64]:
    """Estimate each config's time from a simple model of the GPU.

    Blocks run in rounds, and a step along k takes as long as the slowest of its products, its loads
    and their latency.
    """
    rows, columns, depth, group, split, warps, stages, *_ = table.T.astype(float)
    size = DTYPE_SIZES[shape.dtype_a]
    down, across = np.ceil(shape.m / rows), np.ceil(shape.n / columns)
    per_unit = np.ceil(shape.batch * down * across * split / target.units)
    threads = warps * target.lanes
    blocks_that_fit = np.minimum.reduce(
        [
            target.shared_bytes / (shared_bytes(shape, target, table) * (1 + 1 / stages)),
            target.registers_per_unit / (threads * (registers(shape, target, table) + 32)),
            target.threads_per_unit / threads,
        ]
    )
    together = np.clip(np.floor(blocks_that_fit), 1, per_unit)

    rate = (
        target.products_per_microsecond * {1: 2, 2: 1, 4: 0.4 if shape.allow_tf32 else 0.06}[size]
    )
    per_wave = rows * columns / warps
    efficiency = np.minimum(together * warps / 4, 1) * per_wave / (per_wave + 1024)
    if target.arch == "sm_90":
        efficiency *= np.where(reads_shared_memory(shape, target, table), 1, 0.6)
    products = rows * columns * depth / (rate * efficiency)
    loaded = (np.minimum(rows, shape.m) + np.minimum(columns, shape.n)) * depth * size
    cache_rate = _CACHE_SPEED * target.bytes_per_microsecond / target.units
    loads = loaded * (1 + 32 / (depth * size)) / cache_rate
    latency = _LOAD_LATENCY / np.maximum(stages - 1, 0.5) + _STEP
    step = (latency**3 + (together * products) ** 3 + (together * loads) ** 3) ** (1 / 3)
    steps = np.ceil(np.ceil(shape.k / depth) / split) + stages
    busy = np.ceil(per_unit / together) * steps * step

    # A round reads its rows of a and its columns of b from memory, unless all stays in the cache.
    height = np.minimum(np.maximum(group, target.units / across), down)
    bytes_read = shape.batch * shape.k * size * (shape.m + shape.n * np.sqrt(down / height))
    memory = bytes_read / target.bytes_per_microsecond
    sums = 16.0 * shape.batch * shape.m * shape.n * split / (cache_rate * target.units)
    total: NDArray[np.float64] = (busy**4 + memory**4) ** 0.25 + (split > 1) * (_LAUNCH + sums)
    return total + _LAUNCH


class TimePredictor:
    """Predicts Triton configs' times: an analytic estimate, corrected by the timings so far.

    The correction is a Gaussian process over the logarithm of the estimate's error.
    """

    def __init__(self, table: Table, modelled: NDArray[np.float64]) -> None:
        self._points = (np.log2(np.maximum(table, 0.5)) / _LENGTH_SCALES).astype(np.float32)
        self._modelled = np.log(modelled)

    def _covariance(self, points: NDArray[Any], others: NDArray[Any]) -> Any:
        squares = (points**2).sum(1)[:, None] + (others**2).sum(1) - 2 * points @ others.T
        distance = np.sqrt(3 * np.maximum(squares, 0))
        return _MODEL_ERROR**2 * (1 + distance) * np.exp(-distance)

    def estimate(self, measured: dict[int, float]) -> tuple[Any, Any]:
        """Return each config's predicted time, and its uncertainty as a factor."""
        if not measured:
            return np.exp(self._modelled), np.full(len(self._modelled), np.exp(_MODEL_ERROR))
        rows = sorted(measured, key=measured.__getitem__)[:_MAX_POINTS]
        errors = np.log([measured[row] for row in rows]) - self._modelled[rows]
        known, typical = self._points[rows], np.median(errors)
        among = self._covariance(known, known).astype(float) + _NOISE**2 * np.eye(len(rows))
        towards = self._covariance(self._points, known)
        weights = towards @ np.linalg.inv(among).astype(np.float32)
        mean = self._modelled + typical + weights @ (errors - typical)
        variance = np.maximum(_MODEL_ERROR**2 - (weights * towards).sum(1), 0)
        return np.exp(mean), np.exp(np.sqrt(variance))


def searched_space(shape: Shape, target: Target, options: Options) -> Space:
    """Return the configs to search, after pruning and --sample."""
    space = space_of(shape, target)
    if options.sample:
        order = np.random.default_rng(options.seed).permutation(len(space.configs))
        chosen = np.sort(order[: options.sample])
        pruned = space.pruned | {"not in the sample": len(order) - len(chosen)}
        space = Space(space.configs[chosen], space.size, pruned)
    return space if options.exhaustive else without_spilling(shape, target, space)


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
        parts = (config.compiled_part for config in self._configs)
        self._kernel_of = np.array([kernels.setdefault(part, len(kernels)) for part in parts], int)
        self._kernels = kernels
        self._requested, self._ready, self._timed = np.zeros((3, len(kernels)), bool)
        self._untried = np.ones(len(order), bool)
        self._measured: dict[int, float] = {}
        self._best, self._kernels_since_gain = math.inf, 0
        self._estimate: tuple[Any, Any] | None = None

    def _most_promising(self, allowed: Any, optimism: float, must_improve: bool) -> int | None:
        """Return the index of the untried Triton config that is predicted fastest, or None.

        With `must_improve`, its optimistic prediction must beat the best time measured so far.
        """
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
        allowed = ~self._requested[self._kernel_of]
        must_improve = self._requested.sum() >= _MIN_KERNELS
        row = self._most_promising(allowed, _OPTIMISM_TO_COMPILE, must_improve)
        if row is None:
            return None
        self._requested[self._kernel_of[row]] = True
        return self._configs[row].compiled_part

    def next_to_measure(self) -> Config | None:
        """Return the next Triton config to time, or None. Untimed compiled kernels go first."""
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
        """Drop all configs that share this one's binary, which spills, fails or won't compile."""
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
