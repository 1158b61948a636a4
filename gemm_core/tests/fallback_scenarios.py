"""Fallback scenarios. Each runs in its own process, with scripted_plugin.cpp as ROCm back ends."""

import ctypes
import os
import struct
import sys
import threading
from pathlib import Path

import gemm_core as gc
from gemm_core._constants import HOST, ROCM
from gemm_core._device import Buffer, Device

POISON = struct.pack("f", -1)


def choice_of(report):
    return report.backend, report.skipped


class Problem:
    def __init__(self, rows=2, device=0, memory=ROCM):
        self.a, self.b, self.out = (
            Buffer(Device(memory, device), "float32", [length, 2], [2, 1])
            for length in (rows, 2, rows)
        )
        self.a.fill(struct.pack("f", 3))
        self.b.fill(struct.pack("f", 5))
        self.expected = struct.pack("f", 30) * 2 * rows

    def run(self, function=gc.matmul, **options):
        self.out.fill(POISON)
        with gc.record() as calls:
            function(self.a, self.b, out=self.out, **options)
        assert self.out.read() == self.expected
        return choice_of(calls[0])

    def explain(self, **options):
        return choice_of(gc.explain(self.a, self.b, out=self.out, **options))

    def error(self, function=gc.matmul, **options):
        try:
            self.run(function, **options)
        except gc.BackendError as error:
            message = str(error)
        assert self.out.read().startswith(POISON)
        return message


def script(**faults):
    os.environ.update({f"SCRIPT_{backend}": fault for backend, fault in faults.items()})


def plugin(backend):
    directory = Path(os.environ["GEMM_CORE_PLUGIN_PATH"], "rocm7.2")
    return ctypes.CDLL(directory / f"libgemm_core_{backend}_plugin.so")


def is_open(backend):
    return f"_{backend}_plugin.so" in Path("/proc/self/maps").read_text()


def a_refusal_is_remembered_and_a_failure_is_not():
    problem, reasons = Problem(), {"hipblaslt": "plan refused", "rocblas": "plan failed"}
    script(hipblaslt="plan:refuse", rocblas="plan:fail")
    assert problem.explain() == problem.run() == ("hip", reasons)
    assert problem.run() == ("hip", reasons)
    assert plugin("hip").count_plans_made() == plugin("hipblaslt").count_plans_made() == 1
    script(hipblaslt="", rocblas="")
    assert problem.run() == ("rocblas", {"hipblaslt": "plan refused"})
    assert Problem(rows=3).run() == ("hipblaslt", {})


def each_device_has_its_own_choice():
    script(hipblaslt="device1:refuse")
    for _ in range(2):
        assert Problem(device=1).run() == ("rocblas", {"hipblaslt": "device1 refused"})
        assert Problem(device=0).run() == ("hipblaslt", {})


def a_refused_launch_costs_one_call():
    problem = Problem()
    for function in (gc.matmul, gc.plan(problem.a, problem.b)):
        script(hipblaslt="run:refuse", rocblas="run:refuse")
        reasons = {"hipblaslt": "run refused", "rocblas": "run refused"}
        assert problem.run(function) == ("hip", reasons)
        script(hipblaslt="")
        assert problem.run(function) == ("hipblaslt", {})


def a_failed_launch_is_never_repeated():
    script(hipblaslt="run:fail")
    assert Problem().error() == "hipblaslt: run failed"
    assert not is_open("rocblas")


def the_error_lists_every_reason():
    script(hipblaslt="open:newer", rocblas="plan:fail", hip="run:refuse")
    message = Problem().error()
    assert message.startswith("no back end can serve this call (hipblaslt: /")
    assert message.endswith("another version of gemm-core; rocblas: plan failed; hip: run refused)")


def a_forced_back_end_is_the_only_one():
    problem = Problem()
    assert problem.run(backend="rocblas") == ("rocblas", {})
    plan = gc.plan(problem.a, problem.b, backend="rocblas")
    script(rocblas="run:refuse")
    assert problem.error(backend="rocblas").endswith("(rocblas: run refused)")
    assert problem.error(plan).endswith("(rocblas: run refused)")
    assert not is_open("hipblaslt")


def the_variable_restricts_every_path():
    problem, excluded = Problem(), "not in GEMM_CORE_BACKENDS"
    os.environ["GEMM_CORE_BACKENDS"] = "cpu, rocblas"
    expected = ("rocblas", {"hipblaslt": excluded})
    assert problem.run() == problem.explain() == choice_of(gc.explain_arch("gfx90a")) == expected
    available = [row["name"] for row in gc.info()["backends"] if row["available"]]
    assert available == ["rocblas", "cpu"]
    assert problem.error(backend="hipblaslt").endswith(f"(hipblaslt: {excluded})")
    plan = gc.plan(problem.a, problem.b)
    script(rocblas="run:refuse")
    assert problem.error().endswith(f"rocblas: run refused; hip: {excluded})")
    assert not is_open("hipblaslt")
    os.environ["GEMM_CORE_BACKENDS"] = "hip"
    assert problem.run(plan)[0] == "hip"


def pytorchs_preference_changes_the_order():
    os.environ["TORCH_BLAS_PREFER_HIPBLASLT"] = "0"
    problem, reason = Problem(), "TORCH_BLAS_PREFER_HIPBLASLT=0 puts rocblas first"
    assert problem.run() == ("rocblas", {"hipblaslt": reason})
    assert gc.explain_arch("gfx90a").backend == "rocblas"
    assert problem.run(backend="hipblaslt") == ("hipblaslt", {})
    script(rocblas="run:refuse")
    assert problem.run() == ("hipblaslt", {"rocblas": "run refused"})
    script(hipblaslt="run:refuse")
    assert problem.run() == ("hip", {"rocblas": "run refused", "hipblaslt": "run refused"})


def the_cache_is_bounded_and_a_plan_outlives_it():
    problem = Problem()
    plan = gc.plan(problem.a, problem.b)
    for rows in range(3, 1200):
        Problem(rows).explain()
    counters = plugin("hipblaslt")
    assert counters.count_live_plans() == 1024 + 1
    made = counters.count_plans_made()
    problem.run(plan)
    assert counters.count_plans_made() == made
    del plan
    assert counters.count_live_plans() == 1024


def many_threads_plan_and_fall_back_at_once():
    script(hipblaslt="plan:fail", rocblas="run:refuse")
    start, seen = threading.Barrier(6), []

    def work():
        start.wait()
        for step in range(60):
            seen.append(Problem(1 + step % 20, device=0).run())
            Problem(1 + step % 20, memory=HOST).run()

    threads = [threading.Thread(target=work) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == [("hip", {"hipblaslt": "plan failed", "rocblas": "run refused"})] * 360
    assert plugin("hip").count_live_plans() == 20


def in_forked_child(function):
    if (child := os.fork()) == 0:
        function()  # a failed assertion ends the child with status 1
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def a_fork_loses_only_a_gpu_that_was_used():
    problem, host_problem = Problem(), Problem(memory=HOST)
    host_problem.run()
    in_forked_child(problem.run)
    plan = gc.plan(problem.a, problem.b)

    def check_child():
        for message in (problem.error(), problem.error(plan), gc.info()["backends"][0]["reason"]):
            assert "a GPU cannot be used after a fork" in message
        host_problem.run()

    in_forked_child(check_child)
    problem.run()


def fall_back_once():
    script(hipblaslt="run:refuse")
    Problem().run()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
