"""One format's tests on one device, within a time limit, and again if they fail."""

import re
import shlex
import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hipship.base import process
from hipship.base.diagnose import failure
from hipship.base.errors import HipshipError, StepFailedError, explaining_os_errors
from hipship.runner.counts import Counts, counts_in_junit, counts_in_output
from hipship.runner.devices import Device
from hipship.runner.orders import Policy
from hipship.runner.views import JUNIT, Installed, View

# As in Automake, Meson and autopkgtest.
_ALL_SKIPPED = 77
_LONGEST_DESCRIPTION = 400
# A shell's own status for a command that one of these ended.
_CRASHES = {128 + each: each.name for each in signal.Signals if each.name != "SIGINT"}


@dataclass
class Trial:
    subject: str
    log: Path | None = None
    # The line that `describe` printed for each architecture.
    descriptions: dict[str, str] = field(default_factory=dict)
    # Where it failed for some only, which is no fault of the other cells that share this run.
    undescribed: dict[str, HipshipError] = field(default_factory=dict)
    counts: Counts | None = None
    error: HipshipError | None = None
    attempts: int = 0
    # Of the last attempt.
    seconds: float = 0.0

    def error_for(self, arch: str) -> HipshipError | None:
        return self.undescribed.get(arch, self.error)


@dataclass(frozen=True)
class Setting:
    policy: Policy
    device: Device
    # One on a GPU. A run on the host serves all of an SDK's.
    archs: Sequence[str]
    log: Path

    @property
    def gpu_arch(self) -> str:
        return "" if self.device.level == "host" else self.archs[0]

    @property
    def env(self) -> dict[str, str]:
        xnack = (
            {"HSA_XNACK": str(int("xnack+" in self.gpu_arch))} if "xnack" in self.gpu_arch else {}
        )
        return {"HIPSHIP_LEVEL": self.device.level, "HIPSHIP_ARCH": self.gpu_arch, **xnack}


def run_trial(subject: str, installed: Installed, setting: Setting, seconds: float) -> Trial:
    for attempt in range(1, setting.policy.retries + 2):
        trial, started = Trial(subject, setting.log, attempts=attempt), time.monotonic()
        try:
            with (
                explaining_os_errors(),
                installed.view(setting.device, setting.env, setting.log) as view,
            ):
                view.shell.write_log(f"\n# {subject} on {setting.device.name}, attempt {attempt}\n")
                _Attempt(view, setting, time.monotonic() + seconds).fill(trial)
        except HipshipError as error:
            trial.error = error
        trial.seconds = time.monotonic() - started
        if not isinstance(trial.error, StepFailedError):
            break
    return trial


@dataclass(frozen=True)
class _Attempt:
    view: View
    setting: Setting
    deadline: float

    def fill(self, trial: Trial) -> None:
        view, setting = self.view, self.setting
        command, describe = setting.policy.commands_at(setting.device.level)
        if describe:
            self._describe(describe, trial)
        if not command:
            return
        result = view.shell.run(self._shell(command, setting.gpu_arch), self._left())
        in_file, printed = counts_in_junit(view.exchange / JUNIT), counts_in_output(result.stdout)
        trial.counts = (in_file or printed) if "{junit}" in command else (printed or in_file)
        if result.status == _ALL_SKIPPED:
            trial.counts = Counts(ran=0, skipped=trial.counts.skipped if trial.counts else 0)
        else:
            self._check("the tests", result)

    def _describe(self, command: str, trial: Trial) -> None:
        errors: dict[str, HipshipError] = {}
        for arch in self.setting.archs:
            result = self.view.shell.capture(self._shell(command, arch), self._left())
            try:
                self._check(f"describing {arch}", result)
            except StepFailedError as error:
                errors[arch] = error
            else:
                last_line = (result.stdout.strip().splitlines() or [""])[-1]
                trial.descriptions[arch] = last_line.strip()[:_LONGEST_DESCRIPTION]
        if not trial.descriptions:
            raise next(iter(errors.values()))
        trial.undescribed = errors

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

    def _check(self, what: str, result: process.Result) -> None:
        log = self.setting.log
        if result.timed_out:
            message = f"{what} reached the time limit of {self.setting.policy.timeout} s"
            self.view.shell.write_log(f"\n# {message}\n")
            raise StepFailedError(message, "Raise test.timeout or --timeout if nothing hung.", log)
        if not result.ok:
            crash = _CRASHES.get(result.status if result.status > 0 else 128 - result.status)
            raise failure(f"{what}, ended by {crash}," if crash else what, result.output, log)


def _filled(template: str, values: Mapping[str, str]) -> str:
    placeholder = re.compile(rf"(?<!\$)\{{({'|'.join(values)})\}}")
    return placeholder.sub(lambda match: shlex.quote(values[match[1]]), template)
