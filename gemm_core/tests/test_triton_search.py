"""The search through Triton's configs, on a simulated GPU that the model describes badly."""

import numpy as np
import pytest
from tuning_support import once_is_enough

from gemm_core.shapes import Shape
from gemm_core.tune.options import Options
from gemm_core.tune.triton_config import Config, target_for
from gemm_core.tune.triton_search import TritonSearch, model_microseconds, searched_space

pytestmark = once_is_enough
SHAPE, TARGET = Shape(983, 5120, 5120, col_b=True), target_for("sm_90")


def simulated_times(table, seed):
    """Return the model's times, off by up to a fifth for each doubling of a parameter."""
    slopes = np.random.default_rng(seed).uniform(-0.2, 0.2, len(Config._fields))
    times = model_microseconds(SHAPE, TARGET, table) * np.exp(np.log2(table + 1) @ slopes)
    return {Config(*row): time for row, time in zip(table.tolist(), times, strict=True)}


def run(search, times):
    compiled, measured = [], {}
    while True:
        if config := search.next_to_measure():
            assert config.compiled_part in compiled
            assert config not in measured
            measured[config] = times[config]
            search.add_time(config, times[config])
        elif config := search.next_to_compile():
            compiled.append(config)
            search.add_compiled(config)
        else:
            return compiled, measured


@pytest.mark.parametrize("seed", range(4))
def test_the_search_finds_the_best_with_a_tenth_of_the_kernels(seed):
    options = Options(sample=1500, seed=seed)
    times = simulated_times(searched_space(SHAPE, TARGET, options).configs, seed)
    compiled, measured = run(TritonSearch(SHAPE, TARGET, options), times)
    assert min(measured.values()) <= 1.03 * min(times.values())
    assert len(compiled) <= len({config.compiled_part for config in times}) / 10


def test_an_exhaustive_search_measures_each_config_once():
    options = Options(sample=200, exhaustive=True)
    times = simulated_times(searched_space(SHAPE, TARGET, options).configs, 0)
    assert run(TritonSearch(SHAPE, TARGET, options), times)[1] == times
    assert len(times) == 200
