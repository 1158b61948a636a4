"""The worker process that runs and times kernels, on the GEMM last given to `prepare`."""

import functools
import itertools
import time
from collections.abc import Callable, Sequence

import gemm_core
from gemm_core._constants import HOST
from gemm_core._device import Buffer, Device, Stopwatch
from gemm_core._introspection import DeviceInfo
from gemm_core._wheels import register_wheel_directories
from gemm_core.shapes import Shape, operands
from gemm_core.tune import c_api
from gemm_core.tune.candidates import Candidate, PlanInfo, Trial
from gemm_core.tune.reference import Reference

_MAX_COPIES = 128
_QUICK_TIMING, _FULL_TIMING = 100, 1500  # microseconds
_MAX_CALLS, _SAMPLES = 48, 3
_MIN_ROUNDS, _MAX_ROUNDS = 7, 31


def _calls_to_fill(duration: float, microseconds: float) -> int:
    return int(min(max(duration / microseconds, 1), _MAX_CALLS))


class _Workload:
    def __init__(self, device: Device, shape: Shape, rotated_bytes: int) -> None:
        self.device, self.stopwatch = device, Stopwatch(device)
        first = operands(shape, device)
        self.reference = Reference(shape, first)
        matrices: dict[str, Buffer] = {n: first[n] for n in ("a", "b", "c", "out") if n in first}
        size = sum(buffer.size for buffer in matrices.values())
        self._calls = [first] + [
            first | {name: buffer.duplicate() for name, buffer in matrices.items()}
            for _ in range(min(rotated_bytes // size, _MAX_COPIES - 1))
        ]
        self._turns = itertools.cycle(range(len(self._calls)))
        self._arguments: dict[str | None, list[c_api.Arguments]] = {}

    def arguments(self, backend: str | None) -> list[c_api.Arguments]:
        if backend not in self._arguments:
            self._arguments[backend] = [c_api.arguments_for(call, backend) for call in self._calls]
        return self._arguments[backend]

    def plan(self, candidate: Candidate) -> c_api.CandidatePlan:
        return c_api.CandidatePlan(self.arguments(candidate.backend)[0], candidate)

    def timer(self, plan: c_api.CandidatePlan, backend: str | None) -> Callable[[int], float]:
        """Return a function that times N calls, in us each. Operands rotate to defeat caches."""
        arguments = self.arguments(backend)

        def run() -> None:
            plan.run(arguments[next(self._turns)])

        run()  # loads the kernel
        self.device.synchronize()
        return functools.partial(self.stopwatch.microseconds_per_call, run)

    def mismatch_of(self, plan: c_api.CandidatePlan, backend: str | None) -> str | None:
        self.reference.poison_result()
        plan.run(self.arguments(backend)[0])
        self.device.synchronize()
        return self.reference.mismatch()


_prepared: dict[tuple[int, int, Shape, int], _Workload] = {}


def _workload() -> _Workload:
    return next(iter(_prepared.values()))


def devices() -> list[DeviceInfo]:
    return gemm_core.info()["devices"]


def prepare(memory: int, index: int, shape: Shape, rotated_bytes: int) -> None:
    """Allocate a GEMM's operands on a device and compute its expected result, if not yet done."""
    if (key := (memory, index, shape, rotated_bytes)) in _prepared:
        return
    _prepared.clear()
    device = Device(memory, index)
    if memory != HOST:
        register_wheel_directories()
        device.make_current()
    _prepared[key] = _Workload(device, shape, rotated_bytes)


def describe(candidate: Candidate) -> PlanInfo | str:
    """Return the back end and kernel that would run the prepared GEMM, or why it is refused."""
    try:
        return _workload().plan(candidate).describe()
    except c_api.RefusedError as reason:
        return str(reason)


def solutions(backend: str) -> list[str]:
    """Return a settings string for each kernel that a back end offers for the prepared GEMM."""
    try:
        return c_api.list_solutions(_workload().arguments(backend)[0])
    except c_api.RefusedError:
        return []


def measure(candidate: Candidate, drop_above: float, check_below: float) -> Trial:
    """Time a kernel on the prepared GEMM, stopping early if it takes over `drop_above` us.

    Its result is checked only if its time is below `check_below`.
    """
    workload = _workload()
    try:
        plan = workload.plan(candidate)
        timer = workload.timer(plan, candidate.backend)
    except c_api.RefusedError as reason:
        return Trial("refused", None, str(reason))
    kernel = plan.describe().kernel
    quick = timer(_calls_to_fill(_QUICK_TIMING, drop_above))
    if drop_above < quick < _FULL_TIMING:  # the host may have paused during it
        quick = min(quick, timer(_calls_to_fill(_QUICK_TIMING, drop_above)))
    if quick > drop_above:
        return Trial("slow", quick, kernel)
    calls = _calls_to_fill(_FULL_TIMING, quick)
    microseconds = min(timer(calls) for _ in range(_SAMPLES))
    if microseconds < check_below and (mismatch := workload.mismatch_of(plan, candidate.backend)):
        return Trial("wrong", None, mismatch)
    return Trial("ok", microseconds, kernel)


def check(candidate: Candidate) -> Trial:
    mismatch = _workload().mismatch_of(_workload().plan(candidate), candidate.backend)
    return Trial("wrong", None, mismatch) if mismatch else Trial("ok")


def compare(candidates: Sequence[Candidate], seconds: float) -> list[list[float]]:
    """Time kernels in rounds, and return each one's times. The order varies, to cancel drift."""
    end, workload = time.monotonic() + seconds, _workload()
    timers = [
        workload.timer(workload.plan(candidate), candidate.backend) for candidate in candidates
    ]
    calls = [_calls_to_fill(_FULL_TIMING, timer(1)) for timer in timers]
    times: list[list[float]] = [[] for _ in candidates]
    for turn in range(_MAX_ROUNDS):
        if turn >= _MIN_ROUNDS and time.monotonic() > end:
            break
        order = [(turn + offset) % len(timers) for offset in range(len(timers))]
        for index in order[:: -1 if turn % 2 else 1]:
            times[index].append(timers[index](calls[index]))
    return times
