"""One SDK's artifacts on the test bench: installed when first needed, for all of its cells."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Generic, TypeVar

from hipship.testing.artifact_sets import ArtifactSet
from hipship.testing.attempt import Attempt, AttemptSettings, run_trial
from hipship.testing.context import CellGroup, TestContext
from hipship.testing.devices import NO_GPU, Device
from hipship.testing.install import InstalledSet, install
from hipship.testing.probe import run_probe
from hipship.util import progress
from hipship.util.errors import HipshipError, explaining_os_errors
from hipship.util.files import masking
from hipship.util.parallel import in_parallel

Value = TypeVar("Value")


class _Once(Generic[Value]):
    """Computed by the first thread that asks. The others wait for it."""

    def __init__(self, compute: Callable[[], Value]) -> None:
        self._compute = compute
        self._mutex = threading.Lock()
        self._values: list[Value] = []

    def __call__(self) -> Value:
        with self._mutex:
            if not self._values:
                self._values.append(self._compute())
            return self._values[0]


class InstalledArtifacts:
    def __init__(self, orders: TestContext, group: CellGroup, cpus: threading.Semaphore) -> None:
        self.group = group
        self._orders = orders
        self._cpus = cpus
        self._stack = ExitStack()
        self._installed: dict[ArtifactSet, InstalledSet] = {}
        # A trial for each format that could not be installed.
        self.install = _Once(
            lambda: list(filter(None, self._for_each(group.subjects, self._install)))
        )
        self.on_host = _Once(lambda: self._for_each(self.installed, self._on_host))

    @property
    def installed(self) -> list[ArtifactSet]:
        return [subject for subject in self.group.subjects if subject in self._installed]

    def close(self) -> None:
        self._stack.close()

    def log_of(self, name: str) -> Path:
        # CI systems refuse to upload a name with a colon.
        return self._orders.logs / f"{name.replace(':', '_')}.log"

    def _name_of(self, subject: ArtifactSet) -> str:
        """Several variants may test the same distro package."""
        return self.group.cell_id(subject.format_name)

    def probe(self, device: Device, arch: str) -> str:
        """Names the GPU that ran the kernel, or raises."""
        orders, sdk = self._orders, self.group.runtime.sdk
        cell = self.group.cell_id(arch)
        setting = AttemptSettings(orders.policy, device, {arch: cell}, self.log_of(f"{cell}-probe"))
        installed = self._installed[self.installed[0]]
        with (
            explaining_os_errors(),
            masking(setting.log),
            installed.view(device, setting.env, setting.log) as view,
        ):
            # A machine that only runs tests has no compiler.
            sdk = sdk if sdk and sdk.provider.is_sandboxed else None
            return run_probe(orders.cache, sdk, view, arch)

    def on_gpu(self, device: Device, arch: str) -> list[Attempt]:
        """The formats take turns, and share the cell's time. A known failure takes none of it."""
        policy, cell = self._orders.policy, self.group.cell_id(arch)
        trials, left, has_failed = [], float(policy.timeout), False
        for subject in self.installed:
            log = self.log_of(f"{cell}-{subject.format_name}")
            setting = AttemptSettings(policy, device, {arch: cell}, log)
            if left <= 0 and has_failed:
                break
            trial = run_trial(subject.id, self._installed[subject], setting, left)
            trials.append(trial)
            has_failed = has_failed or bool(setting.new_errors(trial))
            if has_failed or not trial.has_failed:
                left -= trial.seconds
        return trials

    def _for_each(
        self, subjects: Sequence[ArtifactSet], work: Callable[[ArtifactSet], Value]
    ) -> Sequence[Value]:
        def on_a_cpu(subject: ArtifactSet) -> Value:
            with self._cpus:
                return work(subject)

        return in_parallel(on_a_cpu, subjects, len(subjects))

    def _install(self, subject: ArtifactSet) -> Attempt | None:
        orders, log, started = (
            self._orders,
            self.log_of(f"{self._name_of(subject)}-install"),
            time.monotonic(),
        )
        place = install(
            orders.cache,
            orders.recipe,
            orders.source,
            subject,
            self.group.runtime,
            log,
            orders.policy.timeout,
        )
        try:
            with explaining_os_errors(), masking(log), progress.step(f"install {subject.id}"):
                self._installed[subject] = self._stack.enter_context(place)
        except HipshipError as error:
            return Attempt(subject.id, log, error=error, seconds=time.monotonic() - started)
        return None

    def _on_host(self, subject: ArtifactSet) -> Attempt:
        policy = self._orders.policy
        cells = {arch: self.group.cell_id(arch) for arch in self.group.archs}
        setting = AttemptSettings(
            policy, NO_GPU, cells, self.log_of(f"{self._name_of(subject)}-host")
        )
        with progress.step(f"test {subject.id} on the host") as step:
            trial = run_trial(subject.id, self._installed[subject], setting, policy.timeout)
            step.failed = trial.has_failed
        return trial
