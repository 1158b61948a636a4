"""Keeps the GPUs and the compilers busy with one shape's candidates, until none is worth a try."""

import itertools
import math
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from gemm_core.tune.configs import Config, Kernel, config_called
from gemm_core.tune.records import TRITON, Contender, Trial
from gemm_core.tune.rig import Patience
from gemm_core.tune.subject import Subject
from gemm_core.tune.triton_search import TritonSearch
from gemm_core.tune.workers import Deadline, WorkerError

_DROP_FACTOR, _QUICK_TIMING_ERROR = 1.25, 4.0  # a factor, and microseconds
_HARMLESS_SPILL_BYTES = 32


class Search:
    """Keeps the GPUs and compilers busy with one shape's candidates, while any looks promising."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self._options = subject, subject.options
        self._solutions: deque[Contender] = deque()
        self._measuring: dict[Future[Trial], Contender] = {}
        self._compiling: dict[Future[Kernel], Config] = {}
        self._triton_is_next = itertools.cycle([True, False])
        self._triton = None
        if subject.target:
            self._triton = TritonSearch(subject.shape, subject.target, subject.options)
            for contender, trial in subject.trials.items():
                self._update_triton(contender, trial)
            self._start_compiling()  # this overlaps with creating the operands

    def _list_solutions(self) -> None:
        """Queue the back ends' solutions, interleaved, with each one's best first."""
        subject, lists = self._subject, []
        for backend in filter(self._options.wants, subject.rig.setup.libraries):
            try:
                names = subject.rig.ask(subject.shape, "solutions", backend)
            except WorkerError as error:
                subject.record(Contender(backend, "its list of solutions"), error.trial)
                names = [""]
            lists.append([Contender(backend, name) for name in names])
        turns = itertools.chain.from_iterable(itertools.zip_longest(*lists))
        self._solutions.extend(found for found in turns if found and found not in subject.trials)

    def _update_triton(self, contender: Contender, trial: Trial) -> None:
        if self._triton and contender.source == TRITON:
            config = config_called(contender.name)
            if trial.microseconds:
                self._triton.note_measured(config, trial.microseconds)
            elif trial.status != "spills" or not self._options.exhaustive:
                self._triton.note_useless(config)

    def _start_compiling(self) -> None:
        while self._triton and len(self._compiling) < self._subject.compilers.jobs:
            if not (config := self._triton.next_to_compile()):
                return
            self._compiling[self._subject.compile(config)] = config

    def _next_candidate(self) -> Contender | None:
        wants_triton = next(self._triton_is_next) or not self._solutions
        if wants_triton and self._triton and (config := self._triton.next_to_measure()):
            return Contender(TRITON, config.name)
        return self._solutions.popleft() if self._solutions else None

    def _start_measuring(self, patience: Patience) -> None:
        subject = self._subject
        # Queue one more than there are GPUs, so that none is idle while the next is chosen.
        while len(self._measuring) <= len(subject.rig.pool.workers):
            if not (contender := self._next_candidate()):
                return
            best = subject.best_time(contender.source)
            drop_above = math.inf
            if not self._options.exhaustive:
                drop_above = best * _DROP_FACTOR + _QUICK_TIMING_ERROR
            candidate = subject.candidate(contender)
            future = subject.rig.measure(subject.shape, candidate, drop_above, best, patience)
            self._measuring[future] = contender

    def _add_trial(self, contender: Contender, trial: Trial) -> None:
        self._subject.record(contender, trial)
        self._update_triton(contender, trial)

    def _add_kernel(self, config: Config, kernel: Kernel) -> None:
        contender = Contender(TRITON, config.name)
        if kernel.status != "ok":
            self._add_trial(contender, Trial(kernel.status, None, kernel.detail))
        elif kernel.spilled_bytes > _HARMLESS_SPILL_BYTES and not self._options.exhaustive:
            self._add_trial(
                contender, Trial("spills", None, f"{kernel.spilled_bytes} bytes per thread")
            )
        elif self._triton:
            self._triton.note_compiled(config)

    def run(self, deadline: Deadline, patience: Patience) -> None:
        self._list_solutions()
        while seconds := deadline.left():
            self._start_measuring(patience)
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
