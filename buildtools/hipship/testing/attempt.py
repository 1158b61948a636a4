"""One format's tests on one device, within a time limit, and again if they fail."""

import re
import shlex
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hipship.config.model import KnownFailure
from hipship.testing.context import TestPolicy
from hipship.testing.devices import Device
from hipship.testing.expectations import Failure, sort_failures
from hipship.testing.install import JUNIT, InstalledSet, TestEnvironment
from hipship.testing.test_output import (
    FailedTests,
    TestCounts,
    counts_in_junit,
    counts_in_output,
    find_failed_tests,
)
from hipship.util import process
from hipship.util.errors import HipshipError, StepFailedError, explaining_os_errors, failure
from hipship.util.files import masking
from hipship.util.secrets import masked

# As in Automake, Meson and autopkgtest.
_ALL_SKIPPED = 77
# How a command ends when tests fail: through a pipe, in most runners, in make and in CTest.
_AFTER_FAILED_TESTS = (0, 1, 2, 8)
_LONGEST_DESCRIPTION = 400
# A shell's own status for a command that one of these ended.
_CRASHES = {128 + each: each.name for each in signal.Signals if each.name != "SIGINT"}


@dataclass
class Attempt:
    subject: str
    log: Path | None = None
    # The line that `describe` printed for each architecture.
    descriptions: dict[str, str] = field(default_factory=dict)
    # Where it failed, which is no fault of the other cells that share this run.
    undescribed: dict[str, Failure] = field(default_factory=dict)
    counts: TestCounts | None = None
    # What kept the tests from running.
    error: HipshipError | None = None
    # Of the test command.
    failures: list[Failure] = field(default_factory=list)
    attempts: int = 0
    # The first attempt, if this is a later one.
    first: "Attempt | None" = None
    # Of the last attempt.
    seconds: float = 0.0

    @property
    def has_failed(self) -> bool:
        return bool(self.error or self.failures or self.undescribed)

    def failures_for(self, arch: str) -> list[Failure]:
        before = [self.undescribed.get(arch), Failure(self.error) if self.error else None]
        return [*filter(None, before), *self.failures]

    def new_errors(self, arch: str, known: Sequence[KnownFailure]) -> list[HipshipError]:
        """Return the errors that these known failures don't excuse."""
        errors = sort_failures(known, {self.subject: self.failures_for(arch)}).new
        return errors.get(self.subject, [])


@dataclass(frozen=True)
class AttemptSettings:
    policy: TestPolicy
    device: Device
    # The cells by their architectures: one on a GPU, and all of an SDK's on the host.
    cells: Mapping[str, str]
    log: Path

    def new_errors(self, trial: Attempt) -> list[HipshipError]:
        """Return the errors that no known failure excuses, for all of the cells."""
        errors = []
        for arch, cell in self.cells.items():
            errors += trial.new_errors(arch, self.policy.known_failures(cell, self.device.level))
        return errors

    @property
    def gpu_arch(self) -> str:
        return "" if self.device.level == "host" else next(iter(self.cells))

    @property
    def env(self) -> dict[str, str]:
        xnack = (
            {"HSA_XNACK": str(int("xnack+" in self.gpu_arch))} if "xnack" in self.gpu_arch else {}
        )
        return {"HIPSHIP_LEVEL": self.device.level, "HIPSHIP_ARCH": self.gpu_arch, **xnack}


def run_trial(
    subject: str, installed: InstalledSet, setting: AttemptSettings, seconds: float
) -> Attempt:
    first = None
    for attempt in range(1, setting.policy.retries + 2):
        trial, started = (
            Attempt(subject, setting.log, attempts=attempt, first=first),
            time.monotonic(),
        )
        try:
            with (
                explaining_os_errors(),
                masking(setting.log),
                installed.view(setting.device, setting.env, setting.log) as view,
            ):
                view.shell.write_log(f"\n# {subject} on {setting.device.name}, attempt {attempt}\n")
                _CommandRun(view, setting, time.monotonic() + seconds).fill(trial)
        except HipshipError as error:
            trial.error = error
        trial.seconds = time.monotonic() - started
        errors, first = setting.new_errors(trial), first or trial
        if not errors or not all(isinstance(error, StepFailedError) for error in errors):
            break
    return trial


@dataclass(frozen=True)
class _CommandRun:
    view: TestEnvironment
    setting: AttemptSettings
    deadline: float

    def fill(self, trial: Attempt) -> None:
        setting = self.setting
        command, describe = setting.policy.commands_at(setting.device.level)
        if describe:
            self._describe(describe, trial)
        # A known failure of the description must not hide one of the tests.
        if command and (trial.descriptions or not setting.new_errors(trial)):
            self._test(command, trial)

    def _describe(self, command: str, trial: Attempt) -> None:
        for arch in self.setting.cells:
            result = self.view.shell.capture(self._shell(command, arch), self._left())
            if result.ok and not result.timed_out:
                last_line = (result.stdout.strip().splitlines() or [""])[-1]
                trial.descriptions[arch] = masked(last_line.strip())[:_LONGEST_DESCRIPTION]
            else:
                trial.undescribed[arch] = Failure(self._error(f"describing {arch}", result))

    def _test(self, command: str, trial: Attempt) -> None:
        view, junit = self.view, self.view.exchange / JUNIT
        result = view.shell.run(self._shell(command, self.setting.gpu_arch), self._left())
        in_file, printed = counts_in_junit(junit), counts_in_output(result.stdout)
        trial.counts = (in_file or printed) if "{junit}" in command else (printed or in_file)
        failed = find_failed_tests(result.stdout, junit, view.source)
        # In `pytest | tee log`, the status is not that of the tests.
        if result.timed_out or result.status not in (0, _ALL_SKIPPED) or failed.is_final:
            trial.failures = list(self._failures(result, failed))
        elif result.status == _ALL_SKIPPED:
            trial.counts = TestCounts(ran=0, skipped=trial.counts.skipped if trial.counts else 0)

    def _failures(self, result: process.CommandResult, failed: FailedTests) -> Iterator[Failure]:
        """Tell the failures of a command apart, so that a known one can't hide another."""
        error, log = self._error("the tests", result), self.setting.log
        if result.timed_out or _crash_of(result) or not (failed.names or failed.unnamed):
            yield Failure(error, ending="time" if result.timed_out else str(result.status))
        elif result.status not in _AFTER_FAILED_TESTS:
            message = f"the command ended with status {result.status}, which is no failed test's"
            yield Failure(StepFailedError(message, log=log))
        if failed.names:
            yield Failure(error, tests=failed.names)
        if failed.unnamed:
            message = f"the output counts failed tests that it does not name: {failed.unnamed}"
            yield Failure(StepFailedError(message, log=log))
        if failed.stopped:
            yield Failure(StepFailedError(f"not every test ran: {failed.stopped}", log=log))

    def _left(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    def _shell(self, template: str, arch: str) -> list[str]:
        values = {
            "source": self.view.source,
            "arch": arch,
            "level": self.setting.device.level,
            "junit": self.view.inside(JUNIT),
        }
        return [*self.view.wrapper, "sh", "-c", _filled(template, values)]

    def _error(self, what: str, result: process.CommandResult) -> HipshipError:
        log = self.setting.log
        if result.timed_out:
            message = f"{what} reached the time limit of {self.setting.policy.timeout} s"
            self.view.shell.write_log(f"\n# {message}\n")
            return StepFailedError(message, "Raise test.timeout or --timeout if nothing hung.", log)
        crash = _crash_of(result)
        return failure(f"{what}, ended by {crash}," if crash else what, masked(result.output), log)


def _crash_of(result: process.CommandResult) -> str | None:
    return _CRASHES.get(result.status if result.status > 0 else 128 - result.status)


def _filled(template: str, values: Mapping[str, str]) -> str:
    placeholder = re.compile(rf"(?<!\$)\{{({'|'.join(values)})\}}")
    return placeholder.sub(lambda match: shlex.quote(values[match[1]]), template)
