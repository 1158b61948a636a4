"""Keeps the GPUs and the compilers busy with one shape's candidates, until none is worth a try."""

import itertools
import math
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from gemm_core.tune.configs import Config, Kernel, parse_config
from gemm_core.tune.records import TRITON, CandidateId, Trial
from gemm_core.tune.rig import TimeLimit
from gemm_core.tune.subject import TuningTask
from gemm_core.tune.triton_search import TritonSearch
from gemm_core.tune.workers import Deadline, WorkerError

_DROP_FACTOR, _QUICK_TIMING_ERROR = 1.25, 4.0  # a factor, and microseconds
_HARMLESS_SPILL_BYTES = 32


class Search:
    """Keeps the GPUs and compilers busy with one shape's candidates, while any looks promising."""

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
        """Queue the back ends' solutions, interleaved, with each one's best first."""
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
