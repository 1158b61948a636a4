"""Which variant of our GPU kernel runs, and the scratch of a split k on streams and in graphs."""

import re

import numpy as np
import pytest
from device_array import DeviceArray
from gpu_support import (
    OWN_KERNEL,
    ExactProblem,
    Graph,
    in_fresh_process,
    needs_hardware,
    new_stream,
    require,
    whole_numbers,
)
from harness import poisoned

import gemm_core as gc

DEEP = (8, 8, 16384)  # one tile, so every GPU splits k


@pytest.fixture
def memory(gpu):
    require(OWN_KERNEL[gpu.memory])
    return gpu.memory


def schedules(function, *arguments, **environment):
    """Return the log's description of each plan that the function makes."""
    log = in_fresh_process(function, *arguments, GEMM_CORE_LOG_LEVEL="5", **environment).stderr
    return list(dict.fromkeys(re.findall(r"tiles of \d+ x \d+(?:, k in \d+ parts[ \w]*)?", log)))


def run_once(memory, shape):
    problem = ExactProblem(memory, shape=shape)
    problem.run(backend=OWN_KERNEL[memory])
    problem.check()


@pytest.mark.parametrize(
    ("tile", "parts", "expected"),
    [("large", "3", r"tiles of \d+ x 128, k in 3 parts"), ("thin", "1", "tiles of 32 x 32")],
)
def test_the_variables_select_the_variant(memory, tile, parts, expected):
    variables = {"GEMM_CORE_KERNEL_TILE": tile, "GEMM_CORE_KERNEL_PARTS": parts}
    (schedule,) = schedules(run_once, memory, (8, 8, 1024), **variables)
    assert re.fullmatch(expected, schedule)


def test_a_thin_shape_splits_k(memory):
    (schedule,) = schedules(run_once, memory, DEEP)
    assert re.fullmatch(r"tiles of 32 x 32, k in \d+ parts", schedule)


def run_growing_widths(memory):
    """Run widths of which some just exceed a whole round of blocks, on a GPU of any size."""
    rng, m, k = np.random.default_rng(0), 384, 2048
    a, b = whole_numbers(rng, (m, k)), whole_numbers(rng, (k, 30_000))
    c, bias, scale_b = (whole_numbers(rng, (rows, 30_000)) for rows in (m, 1, 1))
    expected = a @ b * scale_b + c + bias
    a = DeviceArray(a, memory)
    for n in (1500, 2500, 4000, 6000, 9000, 14_000, 20_000, 30_000):
        parts = {"b": b, "c": c, "bias": bias[0], "scale_b": scale_b}
        placed = {name: DeviceArray(part[..., :n].copy(), memory) for name, part in parts.items()}
        out, amax = (DeviceArray(poisoned(shape, np.float32), memory) for shape in [(m, n), 1])
        gc.matmul(
            a, placed.pop("b"), **placed, beta=1, out=out, amax=amax, backend=OWN_KERNEL[memory]
        )
        np.testing.assert_array_equal(out.copy_back(), expected[:, :n])
        assert amax.copy_back() == abs(expected[:, :n]).max()


@needs_hardware
def test_only_the_last_round_is_split(memory):
    assert any("from column" in schedule for schedule in schedules(run_growing_widths, memory))


@needs_hardware
def test_streams_keep_their_parts_apart(memory):
    work = [(ExactProblem(memory, seed, DEEP), new_stream(memory)) for seed in range(16)]
    for _ in range(20):
        for problem, stream in work:
            problem.run(backend=OWN_KERNEL[memory], stream=stream)
    for problem, _ in work:
        problem.check()


def capture_and_replay(memory):
    """The first capture precedes all scratch, the second takes the spare, the third has none."""
    backend, stream = OWN_KERNEL[memory], new_stream(memory)
    eager, *captured = (ExactProblem(memory, seed, DEEP) for seed in range(4))
    graphs = [(Graph(memory), new_stream(memory)) for _ in captured]
    for problem, (graph, _) in zip(captured, graphs, strict=True):
        if problem is captured[1]:
            eager.run(backend=backend, stream=stream)
        with graph.capturing(stream):
            problem.run(backend=backend, stream=stream)
        assert not problem.was_written()
    for _ in range(20):
        eager.run(backend=backend, stream=stream)
        for graph, other_stream in graphs:
            graph.replay(other_stream)
    for problem in (eager, *captured):
        problem.check()


@needs_hardware
def test_graphs_need_no_scratch_and_share_none(memory):
    in_fresh_process(capture_and_replay, memory)
