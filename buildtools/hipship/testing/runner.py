"""Tests the cells that share artifacts, each on a GPU, else an emulator, else with no GPU."""

import functools
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from hipship.config.cells import CellId
from hipship.rocm.architectures import runs_on
from hipship.testing.artifact_sets import ArtifactSet
from hipship.testing.attempt import Attempt, AttemptSettings, run_with_retries
from hipship.testing.context import CellGroup, TestContext
from hipship.testing.devices import NO_GPU, Device, DevicePool
from hipship.testing.evaluate import Evidence
from hipship.testing.install import InstalledArtifacts, install
from hipship.testing.probe import run_probe
from hipship.util import progress
from hipship.util.errors import HipshipError, StepFailedError, translate_os_errors
from hipship.util.parallel import in_parallel

Value = TypeVar("Value")


class GroupRunner:
    """Tests cells that differ only in architecture, from threads, installing the artifacts once."""

    def __init__(self, context: TestContext, group: CellGroup, pool: DevicePool) -> None:
        self._context = context
        self._group = group
        self._pool = pool
        self._stack = ExitStack()
        self._installed: dict[ArtifactSet, InstalledArtifacts] = {}
        self._install_all = _once(lambda: self._on_cpus(self._install, group.artifact_sets))
        self._test_all_on_host = _once(lambda: self._on_cpus(self._test_on_host, self._usable))

    def run(self, cell: CellId) -> Evidence:
        if attempts := why_not_to_run(self._group, cell):
            return Evidence(attempts=attempts)
        not_installed = [attempt for attempt in self._install_all() if attempt]
        evidence = self._test(cell) if self._usable else Evidence("host")
        return replace(
            evidence,
            attempts=[*not_installed, *evidence.attempts],
            seconds=evidence.seconds + sum(attempt.seconds for attempt in not_installed),
        )

    def close(self) -> None:
        """Throw the installed artifacts away."""
        self._stack.close()

    @property
    def _usable(self) -> list[ArtifactSet]:
        """The sets of packages, one for each format, that installed without error, in order."""
        return [
            artifacts for artifacts in self._group.artifact_sets if artifacts in self._installed
        ]

    def _install(self, artifacts: ArtifactSet) -> Attempt | None:
        """Install one format's packages. Return None, or a failed `Attempt` with the error."""
        log, started = self._shared_log(artifacts, "install"), time.monotonic()
        assert self._group.sdk
        try:
            with translate_os_errors(), progress.step(f"install {artifacts.id}"):
                installing = install(self._context, artifacts, self._group.sdk, log)
                self._installed[artifacts] = self._stack.enter_context(installing)
        except HipshipError as error:
            return Attempt(artifacts.id, log, error=error, seconds=time.monotonic() - started)
        return None

    def _test(self, cell: CellId) -> Evidence:
        """Test a cell on the first working GPU that fits, else an emulator, else with no GPU."""
        evidence = Evidence()
        untried = [gpu for gpu in self._pool.gpus if runs_on(cell.arch, gpu.arch)]
        while untried and not evidence.level:
            with self._pool.one_of(untried) as gpu:
                evidence = self._try_device(gpu, cell, evidence)
            untried.remove(gpu)
        if not evidence.level and (emulator := self._context.emulator_for(self._group, cell)):
            with self._pool.cpus:
                evidence = self._try_device(emulator, cell, evidence)
        if evidence.level:
            return evidence
        attempts = self._test_all_on_host()
        seconds = sum(attempt.seconds for attempt in attempts)
        return replace(evidence, level="host", attempts=attempts, seconds=seconds)

    def _try_device(self, device: Device, cell: CellId, evidence: Evidence) -> Evidence:
        """Test a cell on a device, and add the results to `evidence`.

        If a tiny trial kernel does not run there, add the reason instead.
        """
        started = time.monotonic()
        with progress.step(f"test {cell} on {device.name}") as step:
            try:
                name = self._probe(device, cell)
            except HipshipError as error:
                step.failed = True
                obstacle = f"on {device.name}, {error.message}"
                progress.note(f"{cell}: {obstacle}")
                logs = [*evidence.probe_logs, error.log] if error.log else evidence.probe_logs
                return replace(evidence, obstacles=[*evidence.obstacles, obstacle], probe_logs=logs)
            attempts = self._test_on_device(device, cell)
            step.failed = any(attempt.has_failed for attempt in attempts)
        return replace(
            evidence,
            level=device.level,
            device=f"{device.name}: {name}",
            attempts=attempts,
            seconds=time.monotonic() - started,
        )

    def _probe(self, device: Device, cell: CellId) -> str:
        """Run a tiny kernel to check that a device works. Return the GPU's name, or raise."""
        settings = AttemptSettings(self._context.policy, device, [cell], self._log(cell, "probe"))
        installed, sdk = self._installed[self._usable[0]], self._group.sdk
        # A machine that only runs tests has no compiler.
        compiler = sdk if sdk and sdk.provider.is_sandboxed else None
        with (
            translate_os_errors(),
            installed.environment(device, settings.variables, settings.log) as environment,
        ):
            return run_probe(compiler, environment, cell.arch)

    def _test_on_device(self, device: Device, cell: CellId) -> list[Attempt]:
        """Test each format under one shared time limit, not counting expected failures' time."""
        policy = self._context.policy
        attempts, seconds_left, has_failed = [], float(policy.timeout), False
        for artifacts in self._usable:
            if seconds_left <= 0 and has_failed:
                break
            log = self._log(cell, artifacts.id.format_name)
            settings = AttemptSettings(policy, device, [cell], log)
            attempt = run_with_retries(self._installed[artifacts], settings, seconds_left)
            attempts.append(attempt)
            has_failed = has_failed or bool(settings.new_errors(attempt))
            if has_failed or not attempt.has_failed:
                seconds_left -= attempt.seconds
        return attempts

    def _test_on_host(self, artifacts: ArtifactSet) -> Attempt:
        policy, log = self._context.policy, self._shared_log(artifacts, "host")
        settings = AttemptSettings(policy, NO_GPU, self._group.cells, log)
        with progress.step(f"test {artifacts.id} on the host") as step:
            attempt = run_with_retries(self._installed[artifacts], settings, policy.timeout)
            step.failed = attempt.has_failed
        return attempt

    def _on_cpus(
        self, work: Callable[[ArtifactSet], Value], sets: Sequence[ArtifactSet]
    ) -> list[Value]:
        def on_a_cpu(artifacts: ArtifactSet) -> Value:
            with self._pool.cpus:
                return work(artifacts)

        return in_parallel(on_a_cpu, sets, len(sets))

    def _log(self, cell: CellId, purpose: str) -> Path:
        return self._context.logs / f"{file_name(cell)}-{purpose}.log"

    def _shared_log(self, artifacts: ArtifactSet, purpose: str) -> Path:
        """Return the path of a log that all these cells share.

        Its name has every axis, since cells for different Pythons can test the same deb.
        """
        return self._log(self._group.cells[0].sibling(artifacts.id.format_name), purpose)


def why_not_to_run(group: CellGroup, cell: CellId) -> list[Attempt]:
    """Return a failed `Attempt` per failed build, or else per build with no code for the GPU."""
    sets = group.artifact_sets
    failed = [Attempt(artifacts.id, error=artifacts.error) for artifacts in sets if artifacts.error]
    if failed:
        return failed
    for artifacts in sets:
        if artifacts.archs and not any(runs_on(code, cell.arch) for code in artifacts.archs):
            held = ", ".join(artifacts.archs)
            error = StepFailedError(
                f"{artifacts.id} has no code for {cell.arch}, only for {held}",
                "Build it for that architecture, or choose others with --arch.",
            )
            failed.append(Attempt(cell, error=error))
    return failed


def file_name(cell: CellId) -> str:
    """Return a cell's identifier without colons, which CI systems refuse in an upload."""
    return str(cell).replace(":", "_")


def _once(compute: Callable[[], Value]) -> Callable[[], Value]:
    """Cache a function's result. The first thread to call it computes it, while the others wait."""
    cached, mutex = functools.cache(compute), threading.Lock()

    def call() -> Value:
        with mutex:
            return cached()

    return call
