"""Fixtures. Tests of results run once for each back end that is available here."""

import os
import shutil

import numpy as np
import pytest
from harness import OWN_CODE, Harness
from scripted import build_stand_ins

import gemm_core as gc

# What the user has tuned must not change what is tested.
os.environ["GEMM_CORE_TUNING"] = "none"

BACKENDS = gc.info()["backends"]
AVAILABLE = {backend["name"]: backend["memory"] for backend in BACKENDS if backend["available"]}
OWN_AVAILABLE = [name for name in AVAILABLE if name in OWN_CODE]
GPU_MEMORIES = sorted(set(AVAILABLE.values()) - {"host"})


def pytest_report_header():
    return [f"{backend['name']}: {backend['reason'] or 'available'}" for backend in BACKENDS]


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    """Return the environment in which scripted plugins replace ROCm's."""
    if not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    return build_stand_ins(tmp_path_factory.mktemp("scripted"))


@pytest.fixture
def rng():
    return np.random.default_rng(2718)


@pytest.fixture(params=AVAILABLE)
def each_backend(request, rng):
    """Return a harness for each back end, for problems that all of them support."""
    return Harness(AVAILABLE[request.param], request.param, rng)


@pytest.fixture(params=OWN_AVAILABLE)
def own_code(request, rng):
    """Return a harness for each back end that converts and rounds with gemm-core's own code."""
    return Harness(AVAILABLE[request.param], request.param, rng)


@pytest.fixture(params=[*OWN_AVAILABLE, *(f"best-{memory}" for memory in GPU_MEMORIES)])
def any_problem(request, rng):
    """Return a harness for each back end that supports every problem, and for each GPU's best."""
    if request.param in AVAILABLE:
        return Harness(AVAILABLE[request.param], request.param, rng)
    return Harness(request.param.removeprefix("best-"), None, rng)


@pytest.fixture
def gpu(rng):
    if not GPU_MEMORIES:
        pytest.skip("no GPU back end is available")
    return Harness(GPU_MEMORIES[0], None, rng)


@pytest.fixture
def gpu_backends(gpu):
    """Return the names of the GPU's Lt library, its plain library and gemm-core's own kernel."""
    names = [backend["name"] for backend in BACKENDS if backend["memory"] == gpu.memory]
    if missing := [name for name in names if name not in AVAILABLE]:
        pytest.skip(f"not available: {', '.join(missing)}")
    return names
