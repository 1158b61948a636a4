"""Guesses the time of Triton configs: from a model of the GPU, corrected by what was measured."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gemm_core._constants import DTYPE_SIZES
from gemm_core.shapes import Shape
from gemm_core.tune import space
from gemm_core.tune.space import Table
from gemm_core.tune.targets import Target

_LAUNCH, _LOAD_LATENCY, _STEP = 2.5, 0.7, 0.03  # microseconds
_CACHE_SPEED = 2.2  # times that of memory

# For each parameter, the number of doublings after which two configs behave quite differently.
_LENGTH_SCALES = np.array([1.5, 1.5, 2, 12, 1.5, 1.5, 1.5, 3, 1.5, 2])
_MODEL_ERROR, _NOISE = 0.25, 0.02  # of the logarithm of a time
_MAX_POINTS = 300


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
            target.shared_bytes / (space.shared_bytes(shape, target, table) * (1 + 1 / stages)),
            target.registers_per_unit / (threads * (space.registers(shape, target, table) + 32)),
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
        efficiency *= np.where(space.reads_shared_memory(shape, target, table), 1, 0.6)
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
    """Corrects the model's times with measurements, by a Gaussian process over its log error."""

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
