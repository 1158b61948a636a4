"""One shape on one model of GPU, and all that is known of its candidates."""

import math
from collections.abc import Callable
from concurrent.futures import Future

from gemm_core._constants import HOST
from gemm_core._errors import InputError
from gemm_core.shapes import Shape
from gemm_core.tune.compilers import NEEDS_TRITON, Compilers
from gemm_core.tune.configs import Config, Kernel, config_called
from gemm_core.tune.entries import shape_facts
from gemm_core.tune.journal import Journal, digest
from gemm_core.tune.options import Options
from gemm_core.tune.records import TRITON, Candidate, Contender, Trial
from gemm_core.tune.rig import Rig, ShapeError
from gemm_core.tune.specialization import why_not_for_triton
from gemm_core.tune.targets import Target, target_for


class Subject:
    """One shape on one model of GPU, with the trials and kernels of its candidates."""

    def __init__(
        self, shape: Shape, rig: Rig, compilers: Compilers, journal: Journal, options: Options
    ) -> None:
        self.shape = shape if rig.memory == HOST else shape.for_arch(rig.arch)
        self.rig, self.compilers, self.journal, self.options = rig, compilers, journal, options
        self.key = digest(
            shape_facts(self.shape), rig.setup, compilers.version, options.rotated_bytes
        )
        self.search_key = digest(options.of_the_search)
        self.trials: dict[Contender, Trial] = {}
        self.on_trial: Callable[[Contender, Trial], None] = lambda *_: None
        self.target: Target | None = None
        self.why_no_triton: str | None = None
        self._kernels: dict[Config, Future[Kernel]] = {}
        if options.wants(TRITON) and rig.memory != HOST:
            try:
                self.target = self._triton_target()
            except InputError as reason:
                self.why_no_triton = str(reason)

    def _triton_target(self) -> Target:
        if not self.compilers.version:
            raise InputError(f"the Triton kernel {NEEDS_TRITON}")
        if self.rig.backends[-1] not in self.rig.setup.libraries:
            raise InputError(f"the Triton kernel needs the back end {self.rig.backends[-1]}")
        if reason := why_not_for_triton(self.shape):
            raise InputError(reason)
        return target_for(self.rig.arch, self.rig.setup.device)

    def recall_trials(self) -> None:
        """Load the trials of earlier runs from the journal."""
        known = self.journal.trials(self.key, self.search_key).items()
        self.trials = {key: trial for key, trial in known if self.options.wants(key.source)}

    def record(self, contender: Contender, trial: Trial) -> None:
        self.journal.add_trial(self.key, self.search_key, str(self.shape), contender, trial)
        self.trials[contender] = trial
        self.on_trial(contender, trial)

    def ranking(self, source: str | None = None) -> list[Contender]:
        """Return the candidates that were timed in full, fastest first."""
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

    def candidate(self, contender: Contender) -> Candidate:
        """Return the candidate with this id, waiting for its kernel to compile if necessary."""
        if contender.source != TRITON:
            return Candidate(*contender)
        config = config_called(contender.name)
        kernel = self.compile(config).result()
        if kernel.status != "ok":
            raise ShapeError(f"the Triton config does not compile: {kernel.detail}")
        return kernel.candidate(config, self.rig.backends[-1])
