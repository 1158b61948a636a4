"""Times the kernels for one GEMM, then picks a winner by timing the best beside the default."""

import itertools
import math
import statistics
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from gemm_core._constants import HOST
from gemm_core._errors import InputError
from gemm_core.shapes import Shape
from gemm_core.tune import triton_config
from gemm_core.tune.candidates import TRITON, Candidate, CandidateId, PlanInfo, Trial
from gemm_core.tune.device_group import DeviceGroup, ShapeError, TimeLimit
from gemm_core.tune.journal import Journal, digest
from gemm_core.tune.options import Options
from gemm_core.tune.triton_compiler import NEEDS_TRITON, Compilers
from gemm_core.tune.triton_config import Config, Kernel, Target, parse_config, target_for
from gemm_core.tune.triton_search import TritonSearch
from gemm_core.tune.tuning_file import Best, TuningEntry, shape_json
from gemm_core.tune.workers import Deadline, WorkerError

_DROP_FACTOR, _QUICK_TIMING_ERROR = 1.25, 4.0  # a factor, and microseconds
_HARMLESS_SPILL_BYTES = 32

MIN_NOISE = 0.015
_LEADERS, _LEADERS_IN_TRITON = 6, 4
_EXPORTED_LIBRARIES = ("hipblaslt", "rocblas")


class TuningTask:
    """The state of tuning one GEMM on one GPU model: timings so far, and Triton binaries."""

    def __init__(
        self,
        shape: Shape,
        devices: DeviceGroup,
        compilers: Compilers,
        journal: Journal,
        options: Options,
    ) -> None:
        self.shape = shape if devices.memory == HOST else shape.for_arch(devices.arch)
        self.devices, self.compilers = devices, compilers
        self.journal, self.options = journal, options
        self.key = digest(
            shape_json(self.shape), devices.setup, compilers.version, options.rotated_bytes
        )
        self.search_key = digest(options.search_options)
        self.trials: dict[CandidateId, Trial] = {}
        self.on_trial: Callable[[CandidateId, Trial], None] = lambda *_: None
        self.target: Target | None = None
        self.why_no_triton: str | None = None
        self._kernels: dict[Config, Future[Kernel]] = {}
        if options.wants(TRITON) and devices.memory != HOST:
            try:
                self.target = self._triton_target()
            except InputError as reason:
                self.why_no_triton = str(reason)

    def _triton_target(self) -> Target:
        if not self.compilers.version:
            raise InputError(f"the Triton kernel {NEEDS_TRITON}")
        if self.devices.backends[-1] not in self.devices.setup.libraries:
            raise InputError(f"the Triton kernel needs the back end {self.devices.backends[-1]}")
        if reason := triton_config.why_unsupported(self.shape):
            raise InputError(reason)
        return target_for(self.devices.arch, self.devices.setup.device)

    def load_trials(self) -> None:
        """Load the kernel timings that earlier runs stored in the journal for this GEMM."""
        known = self.journal.trials(self.key, self.search_key).items()
        self.trials = {key: trial for key, trial in known if self.options.wants(key.source)}

    def record(self, candidate_id: CandidateId, trial: Trial) -> None:
        self.journal.add_trial(self.key, self.search_key, str(self.shape), candidate_id, trial)
        self.trials[candidate_id] = trial
        self.on_trial(candidate_id, trial)

    def ranking(self, source: str | None = None) -> list[CandidateId]:
        """Return the fully timed kernels, fastest first. `source` keeps one back end or Triton."""
        times = {
            key: trial.microseconds or math.inf
            for key, trial in self.trials.items()
            if trial.status == "ok" and source in (None, key.source)
        }
        return sorted(times, key=times.__getitem__)

    def best_time(self, source: str | None = None) -> float:
        ranking = self.ranking(source)
        return (self.trials[ranking[0]].microseconds if ranking else None) or math.inf

    def compile(self, config: Config) -> Future[Kernel]:
        if not self.target:
            raise ShapeError(self.why_no_triton or "a Triton config needs a GPU")
        config = config.compiled_part
        if config not in self._kernels:
            self._kernels[config] = self.compilers.compile(self.shape, config, self.target)
        return self._kernels[config]

    def candidate(self, candidate_id: CandidateId) -> Candidate:
        """Return the runnable kernel with this id, waiting for Triton to compile it if needed."""
        if candidate_id.source != TRITON:
            return Candidate(*candidate_id)
        config = parse_config(candidate_id.name)
        kernel = self.compile(config).result()
        if kernel.status != "ok":
            raise ShapeError(f"the Triton config does not compile: {kernel.detail}")
        return kernel.candidate(config, self.devices.backends[-1])


class Search:
    """Compiles and times kernels for one GEMM in parallel, until time or promising ones run out."""

    def __init__(self, task: TuningTask) -> None:
        self._task, self._options = task, task.options
        self._solutions: deque[CandidateId] = deque()
        self._measuring: dict[Future[Trial], CandidateId] = {}
        self._compiling: dict[Future[Kernel], Config] = {}
        self._triton_is_next = itertools.cycle([True, False])
        self._triton = None
        if task.target:
            self._triton = TritonSearch(task.shape, task.target, task.options)
            for candidate_id, trial in task.trials.items():
                self._update_triton(candidate_id, trial)
            self._start_compiling()  # this overlaps with creating the operands

    def _list_solutions(self) -> None:
        """Queue the back ends' untried kernels for timing, interleaved, each one's best first."""
        task, lists = self._task, []
        for backend in filter(self._options.wants, task.devices.setup.libraries):
            try:
                names = task.devices.call(task.shape, "solutions", backend)
            except WorkerError as error:
                task.record(CandidateId(backend, "its list of solutions"), error.trial)
                names = [""]
            lists.append([CandidateId(backend, name) for name in names])
        turns = itertools.chain.from_iterable(itertools.zip_longest(*lists))
        self._solutions.extend(found for found in turns if found and found not in task.trials)

    def _update_triton(self, candidate_id: CandidateId, trial: Trial) -> None:
        if self._triton and candidate_id.source == TRITON:
            config = parse_config(candidate_id.name)
            if trial.microseconds:
                self._triton.add_time(config, trial.microseconds)
            elif trial.status != "spills" or not self._options.exhaustive:
                self._triton.rule_out(config)

    def _start_compiling(self) -> None:
        while self._triton and len(self._compiling) < self._task.compilers.jobs:
            if not (config := self._triton.next_to_compile()):
                return
            self._compiling[self._task.compile(config)] = config

    def _next_candidate(self) -> CandidateId | None:
        wants_triton = next(self._triton_is_next) or not self._solutions
        if wants_triton and self._triton and (config := self._triton.next_to_measure()):
            return CandidateId(TRITON, config.name)
        return self._solutions.popleft() if self._solutions else None

    def _start_measuring(self, time_limit: TimeLimit) -> None:
        task = self._task
        # Queue one more than there are GPUs, so that none is idle while the next is chosen.
        while len(self._measuring) <= len(task.devices.pool.workers):
            if not (candidate_id := self._next_candidate()):
                return
            best = task.best_time(candidate_id.source)
            drop_above = math.inf
            if not self._options.exhaustive:
                drop_above = best * _DROP_FACTOR + _QUICK_TIMING_ERROR
            candidate = task.candidate(candidate_id)
            future = task.devices.measure(task.shape, candidate, drop_above, best, time_limit)
            self._measuring[future] = candidate_id

    def _add_trial(self, candidate_id: CandidateId, trial: Trial) -> None:
        self._task.record(candidate_id, trial)
        self._update_triton(candidate_id, trial)

    def _add_kernel(self, config: Config, kernel: Kernel) -> None:
        candidate_id = CandidateId(TRITON, config.name)
        if kernel.status != "ok":
            self._add_trial(candidate_id, Trial(kernel.status, None, kernel.detail))
        elif kernel.spilled_bytes > _HARMLESS_SPILL_BYTES and not self._options.exhaustive:
            self._add_trial(
                candidate_id, Trial("spills", None, f"{kernel.spilled_bytes} bytes per thread")
            )
        elif self._triton:
            self._triton.add_compiled(config)

    def run(self, deadline: Deadline, time_limit: TimeLimit) -> None:
        self._list_solutions()
        while seconds := deadline.left():
            self._start_measuring(time_limit)
            self._start_compiling()
            if not self._measuring and (
                not self._compiling or (self._triton and self._triton.has_given_up)
            ):
                return
            pending: list[Future[Any]] = [*self._measuring, *self._compiling]
            for future in wait(pending, min(seconds, 60), FIRST_COMPLETED).done:
                if future in self._measuring:
                    self._add_trial(self._measuring.pop(future), future.result())
                else:
                    self._add_kernel(self._compiling.pop(future), future.result())
        for future in [running for running in self._measuring if not running.cancel()]:
            self._add_trial(self._measuring[future], future.result())


def gain_and_noise(default: Sequence[float], times: Sequence[float]) -> tuple[float, float]:
    """Return a kernel's median speedup over the default (0.1 is 10%), and its relative spread."""
    ratios = [theirs / ours for theirs, ours in zip(default, times, strict=True)]
    low, middle, high = statistics.quantiles(ratios, n=4)
    return middle - 1, max((high - low) / middle, MIN_NOISE)


def _finalists(task: TuningTask, default: CandidateId) -> list[CandidateId]:
    """Return the kernels to time again: the default, the fastest overall, and the best to export.

    The best of hipBLASLt, rocBLAS and Triton can each be exported, even if another back end wins.
    """
    chosen = [default, *task.ranking()[:_LEADERS], *task.ranking(TRITON)[:_LEADERS_IN_TRITON]]
    for library in _EXPORTED_LIBRARIES:
        chosen += [CandidateId(library, ""), *task.ranking(library)[:2]]
    timed = {finalist for finalist, trial in task.trials.items() if trial.microseconds}
    return [finalist for finalist in dict.fromkeys(chosen) if finalist in timed]


def _rounds(
    task: TuningTask, default: CandidateId, seconds: float
) -> dict[CandidateId, list[float]]:
    finalists = _finalists(task, default)
    candidates = [task.candidate(finalist) for finalist in finalists]
    rounds = task.devices.call(task.shape, "compare", candidates, seconds) if finalists else []
    return dict(zip(finalists, rounds, strict=True))


class _FinalRounds:
    """The last step of tuning a GEMM: the fastest kernels are timed again beside the default."""

    def __init__(self, task: TuningTask, default: CandidateId, seconds: float) -> None:
        self._task = task
        try:
            self.rounds = _rounds(task, default, seconds)
        except WorkerError:
            # Run them one by one, to find the one that fails and leave it out.
            for finalist in _finalists(task, default):
                trial = task.devices.measure(task.shape, task.candidate(finalist)).result()
                task.record(finalist, trial)
            self.rounds = _rounds(task, default, seconds)
        self.times = {finalist: statistics.median(times) for finalist, times in self.rounds.items()}
        self.ranking = sorted(self.times, key=self.times.__getitem__)
        self._correct: dict[CandidateId, bool] = {}

    def _is_correct(self, candidate_id: CandidateId) -> bool:
        if candidate_id not in self._correct:
            task = self._task
            trial = task.devices.check(task.shape, task.candidate(candidate_id))
            if trial:
                task.record(candidate_id, trial)
            self._correct[candidate_id] = trial is None
        return self._correct[candidate_id]

    def winner(self, default: CandidateId | None, source: str | None = None) -> CandidateId | None:
        """Return the fastest correct kernel, or None. It must be `default` or beat it clearly."""
        for finalist in self.ranking:
            if source not in (None, finalist.source):
                continue
            if default in self.rounds and finalist != default and self._is_correct(default):
                gain, noise = gain_and_noise(self.rounds[default], self.rounds[finalist])
                if gain <= noise:
                    continue
            if self._is_correct(finalist):
                return finalist
        return None

    def default_time(self, default: CandidateId) -> float | None:
        return self.times[default] if default in self.times and self._is_correct(default) else None


def choose_winner(
    task: TuningTask, default: CandidateId, seconds: float
) -> tuple[TuningEntry, bytes]:
    """Time the best kernels again. Return the tuning result, and the binary if Triton won."""
    try:
        final = _FinalRounds(task, default, seconds)
        if not (winner := final.winner(default)):
            raise ShapeError("no candidate computes it correctly")
        candidate = task.candidate(winner)
        info: PlanInfo = task.devices.call(task.shape, "describe", candidate)
    except WorkerError as error:
        raise ShapeError(f"the fastest candidates failed in the final rounds: {error}") from None
    best = {}
    for source in (*_EXPORTED_LIBRARIES, TRITON):
        # An export launches the winner's code with this config, even if another timed faster.
        has_won = source == winner.source == TRITON
        if leader := winner if has_won else final.winner(CandidateId(source, ""), source):
            best[source] = Best(
                leader.name, task.trials[leader].detail, round(final.times[leader], 3)
            )
    default_time = final.default_time(default)
    other = winner  # the noise is that of the winner, or if the default won of the runner-up
    if winner == default:
        other = next((finalist for finalist in final.ranking if finalist != default), winner)
    noise = gain_and_noise(final.rounds[default if default_time else other], final.rounds[other])[1]
    entry = TuningEntry(
        problem=info.problem,
        device=info.device,
        libraries=info.libraries,
        backend=info.backend,
        settings=candidate.settings,
        kernel=info.kernel,
        code_name=candidate.settings.split()[0].removeprefix("triton=") if candidate.code else "",
        shape=task.shape,
        source=winner.source,
        microseconds=round(final.times[winner], 3),
        default_backend=default.source,
        default_microseconds=default_time and round(default_time, 3),
        noise=round(noise, 4),
        all_libraries=task.devices.setup.libraries,
        best=best,
    )
    return entry, candidate.code
