"""The Triton configs of a shape, and the rules that prune them before any is compiled."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gemm_core._constants import DTYPE_SIZES
from gemm_core.shapes import Shape
from gemm_core.tune.configs import Config
from gemm_core.tune.specialization import SCRATCH_BYTES
from gemm_core.tune.targets import Target

Table = NDArray[np.int64]
"""A row for each config, and a column for each of its parameters."""

_BLOCKS = (16, 32, 64, 128, 256)
_GROUPS = (1, 2, 4, 8, 16, 32)
_SPLITS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 18, 24)
_REGISTERS_FOR_ADDRESSES = 16


class Space(NamedTuple):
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
    """Return a lower bound on each config's shared memory, for the tiles being loaded."""
    rows, columns, depth, _, _, _, stages, *_ = table.T
    tiles = np.maximum(stages - 1, 1) + reads_shared_memory(shape, target, table)
    return (rows + columns) * depth * DTYPE_SIZES[shape.dtype_a] * tiles


def registers(shape: Shape, target: Target, table: Table) -> Any:
    """Return a lower bound on a thread's registers: its sums, and on AMD the staged tiles."""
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
    """Return the configs that can run, as far as is known before compiling."""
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


def sample_of(space: Space, count: int, seed: int) -> Space:
    chosen = np.sort(np.random.default_rng(seed).permutation(len(space.configs))[:count])
    pruned = space.pruned | {"not in the sample": len(space.configs) - len(chosen)}
    return Space(space.configs[chosen], space.size, pruned)


def config_in(table: Table, row: int) -> Config:
    return Config(*table[row].tolist())
