"""Streams, threads and graphs, each with handles and workspaces that no other is using."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest
from device_array import call
from gpu_support import (
    LIBRARIES,
    OWN_KERNEL,
    PER_THREAD_STREAM,
    ExactProblem,
    Graph,
    in_fresh_process,
    needs_hardware,
    new_stream,
    require,
)

import gemm_core as gc

STREAM_SLOTS, GRAPH_SLOTS = 12, 16
LARGE = 1024, 1024, 256  # long enough on the GPU for two streams to overlap


@pytest.fixture(params=["fused", "plain"])
def library(request, gpu):
    """Return the memory and the name of a back end."""
    require(OWN_KERNEL[gpu.memory])
    return gpu.memory, require(LIBRARIES[gpu.memory][request.param == "plain"])


def run_on_many_streams(memory, backend, shape, rounds):
    problems = [ExactProblem(memory, seed, shape) for seed in range(STREAM_SLOTS + 4)]
    streams = [new_stream(memory) for _ in problems]
    for _ in range(rounds):
        for problem, stream in zip(problems, streams, strict=True):
            problem.run(backend=backend, stream=stream)
    for problem in problems:
        problem.check()


def test_there_may_be_more_streams_than_workspaces(library):
    run_on_many_streams(*library, shape=(16, 24, 32), rounds=1)


@needs_hardware
def test_busy_streams_keep_their_products_apart(library):
    run_on_many_streams(*library, shape=LARGE, rounds=20)


def outlive_streams(memory, backend):
    for seed in range(STREAM_SLOTS + 4):
        problem, stream = ExactProblem(memory, seed), new_stream(memory)
        problem.run(backend=backend, stream=stream)
        call(memory, "StreamDestroy", ctypes.c_void_p(stream))
        problem.check()


def test_streams_may_be_destroyed(library):
    outlive_streams(*library)


@needs_hardware
@pytest.mark.parametrize("streams", ["own", "one for all", "per thread"])
@pytest.mark.parametrize("bias_type", ["float32", "float16"])
def test_threads_share_a_plan(library, streams, bias_type):
    memory, backend = library
    problems = [ExactProblem(memory, seed, LARGE, bias_type) for seed in range(8)]
    common = {"one for all": new_stream(memory), "per thread": PER_THREAD_STREAM}.get(streams)

    def work(problem):
        stream = common or new_stream(memory)
        for _ in range(30):
            problem.run(backend=backend, stream=stream)
        call(memory, "StreamSynchronize", ctypes.c_void_p(stream))

    with ThreadPoolExecutor(len(problems)) as pool:
        list(pool.map(work, problems))
    for problem in problems:
        problem.check()


def capture(problem, memory, stream, **options):
    with Graph(memory).capturing(stream) as graph:
        record = problem.run(stream=stream, **options)
    assert not problem.was_written()
    return graph, record


def capture_before_any_call(memory):
    problem, stream = ExactProblem(memory), new_stream(memory)
    graph, record = capture(problem, memory, stream)
    assert record.backend == OWN_KERNEL[memory]
    graph.replay(stream)
    problem.check()
    assert problem.run().backend in LIBRARIES[memory], "the refusal must not be remembered"


def test_a_capture_with_no_handle_yet_uses_our_kernel(gpu, gpu_backends):
    in_fresh_process(capture_before_any_call, gpu.memory)


def capture_with_a_spare(memory, backend):
    ExactProblem(memory).run(backend=backend)
    stream = new_stream(memory)
    first, second = ExactProblem(memory, 1), ExactProblem(memory, 2, shape=(8, 24, 32))
    with Graph(memory).capturing(stream) as graph:
        first.run(backend=backend, stream=stream)
        second.run(backend=backend, stream=stream)  # a new plan
    assert not first.was_written()

    with Graph(memory).capturing(stream), pytest.raises(gc.BackendError, match="made a spare"):
        first.run(backend=backend, stream=stream)
    graph.replay(stream)
    first.check()
    second.check()


def test_a_capture_takes_the_spare_workspace(library):
    in_fresh_process(capture_with_a_spare, *library)


def capture_many_graphs(memory, backend):
    eager, stream = ExactProblem(memory, 99, LARGE), new_stream(memory)
    problems = [ExactProblem(memory, seed, LARGE) for seed in range(GRAPH_SLOTS + 1)]
    graphs = []
    for index, problem in enumerate(problems):
        eager.run(stream=stream)
        graph, record = capture(problem, memory, stream)
        assert record.backend == (backend if index < GRAPH_SLOTS else OWN_KERNEL[memory])
        graphs.append((graph, new_stream(memory)))
    run_on_many_streams(memory, backend, LARGE, rounds=1)
    for _ in range(10):
        for graph, other in graphs:
            graph.replay(other)
            eager.run(stream=stream)
    for problem in [eager, *problems]:
        problem.check()


@needs_hardware
def test_graphs_keep_their_workspaces_and_replay_side_by_side(library):
    memory, backend = library
    backends = f"{backend},{OWN_KERNEL[memory]}"
    in_fresh_process(capture_many_graphs, *library, GEMM_CORE_BACKENDS=backends)


def call_from_another_thread_during_a_capture(memory):
    captured, beside = ExactProblem(memory), ExactProblem(memory, 1)
    stream, other = new_stream(memory), new_stream(memory)
    fused = ExactProblem(memory).run(stream=other).backend
    with ThreadPoolExecutor(1) as pool, Graph(memory).capturing(stream) as graph:
        assert captured.run(stream=stream).backend == fused
        assert pool.submit(beside.run, stream=other).result().backend == fused
    graph.replay(stream)
    captured.check()
    beside.check()


def test_a_known_stream_in_another_thread_does_not_break_a_capture(gpu, gpu_backends):
    in_fresh_process(call_from_another_thread_during_a_capture, gpu.memory)


def capture_past_the_limit(memory, backend):
    problem, stream = ExactProblem(memory), new_stream(memory)
    ExactProblem(memory).run(backend=backend)
    capture(problem, memory, stream, backend=backend)
    ExactProblem(memory).run(backend=backend)
    with Graph(memory).capturing(stream), pytest.raises(gc.BackendError, match="hold all 1 work"):
        problem.run(backend=backend, stream=stream)


def test_the_number_of_graph_workspaces_can_be_set(library):
    in_fresh_process(capture_past_the_limit, *library, GEMM_CORE_GRAPH_WORKSPACES="1")


def call_beside_a_capture(memory, blocking):
    captured, beside = ExactProblem(memory), ExactProblem(memory, 1)
    stream, other = new_stream(memory, blocking), new_stream(memory)
    ExactProblem(memory).run()
    try:
        with Graph(memory).capturing(stream) as graph:
            captured.run(stream=stream)
            beside.run(stream=other)
    except AssertionError as error:
        print(error)
    else:
        graph.replay(stream)
        captured.check()
    beside.check()


@pytest.mark.parametrize("blocking", [True, False])
def test_a_call_on_a_new_stream_survives_another_streams_capture(gpu, gpu_backends, blocking):
    """hipBLASLt would exit. Detecting that loses a capture, which HIP gives no way to see."""
    process = in_fresh_process(call_beside_a_capture, gpu.memory, blocking)
    is_lost = gpu.memory == "rocm" and not blocking
    assert process.stdout == ("hipStreamEndCapture returned 901\n" if is_lost else "")
