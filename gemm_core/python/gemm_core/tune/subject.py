"""One shape on one model of GPU, and all that is known of its candidates."""

import math
from collections.abc import Callable
from concurrent.futures import Future

from gemm_core._constants import HOST
from gemm_core._errors import InputError
from gemm_core.shapes import Shape
from gemm_core.tune.compilers import NEEDS_TRITON, Compilers
from gemm_core.tune.configs import Config, Kernel, parse_config
from gemm_core.tune.entries import shape_json
from gemm_core.tune.journal import Journal, digest
from gemm_core.tune.options import Options
from gemm_core.tune.records import TRITON, Candidate, CandidateId, Trial
from gemm_core.tune.rig import DeviceGroup, ShapeError
from gemm_core.tune.specialization import why_unsupported
from gemm_core.tune.targets import Target, target_for


class TuningTask:
    """One shape on one model of GPU, with the trials and kernels of its candidates."""

    def __init__(
        self,
        shape: Shape,
        devices: DeviceGroup,
        compilers: Compilers,
        journal: Journal,
        options: Options,
    ) -> None:
        self.shape = shape if devices.memory == HOST else shape.for_arch(devices.arch)
        self.devices, self.compilers, self.journal, self.options = (
            devices,
            compilers,
            journal,
            options,
        )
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
        if reason := why_unsupported(self.shape):
            raise InputError(reason)
        return target_for(self.devices.arch, self.devices.setup.device)

    def load_trials(self) -> None:
        """Load the trials of earlier runs from the journal."""
        known = self.journal.trials(self.key, self.search_key).items()
        self.trials = {key: trial for key, trial in known if self.options.wants(key.source)}

    def record(self, candidate_id: CandidateId, trial: Trial) -> None:
        self.journal.add_trial(self.key, self.search_key, str(self.shape), candidate_id, trial)
        self.trials[candidate_id] = trial
        self.on_trial(candidate_id, trial)

    def ranking(self, source: str | None = None) -> list[CandidateId]:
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

    def candidate(self, candidate_id: CandidateId) -> Candidate:
        """Return the candidate with this id, waiting for its kernel to compile if necessary."""
        if candidate_id.source != TRITON:
            return Candidate(*candidate_id)
        config = parse_config(candidate_id.name)
        kernel = self.compile(config).result()
        if kernel.status != "ok":
            raise ShapeError(f"the Triton config does not compile: {kernel.detail}")
        return kernel.candidate(config, self.devices.backends[-1])
