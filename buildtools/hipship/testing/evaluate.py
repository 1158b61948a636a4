"""From what ran to a cell's status."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hipship.config.fields import LEVELS, Level
from hipship.config.model import KnownFailure
from hipship.testing.attempt import Attempt
from hipship.testing.context import CellGroup, TestContext, TestPolicy
from hipship.testing.expectations import ClassifiedFailures, check_expectations, sort_failures
from hipship.testing.journal import CellRecord, Mark, Status, tail_of
from hipship.testing.test_output import total
from hipship.util import process
from hipship.util.errors import HipshipError, StepFailedError


@dataclass
class Evidence:
    """What became of one cell."""

    # None if nothing was run.
    level: Level | None = None
    trials: Sequence[Attempt] = ()
    device: str = ""
    # Why it reached no better level, and the logs that say more.
    obstacles: list[str] = field(default_factory=list)
    probe_logs: list[Path] = field(default_factory=list)
    seconds: float = 0.0


@dataclass(frozen=True)
class TestResult:
    record: CellRecord
    # By the cell that they come from: the build cell, if they are not this one's alone.
    errors: dict[str, HipshipError]
    # What was not checked, and why.
    notes: Sequence[str] = ()


def judge(orders: TestContext, group: CellGroup, arch: str, evidence: Evidence) -> TestResult:
    cell, policy = group.cell_id(arch), orders.policy
    level, trials = evidence.level, evidence.trials
    lines = {
        trial.subject: trial.descriptions[arch] for trial in trials if arch in trial.descriptions
    }
    failures = {trial.subject: trial.failures_for(arch) for trial in trials}
    notes: list[str] = []
    for subject in (subject for subject in group.subjects if subject.id in lines):
        expectations = policy.expectations(cell, level)
        checked = check_expectations(expectations, cell, subject, lines[subject.id])
        failures[subject.id] += checked.failures
        notes += [note for note in checked.notes if note not in notes]
    known = policy.known_failures(cell, level)
    found = sort_failures(known, failures)
    is_flaky = any(trial.first and trial.first.new_errors(arch, known) for trial in trials)
    status, reason, marks = _outcome(policy, evidence, known, found, is_flaky=is_flaky)
    errors = {at: _joined(own) for at, own in (found.new or found.known).items()}
    why_nothing_ran = reason if status == "skipped" and not errors else ""
    required = policy.required_of(cell)
    if (
        status != "failed"
        and level
        and (unmet := _unmet_level(required, evidence, why_nothing_ran))
    ):
        unmet += "" if policy.require else f" (it last failed at {required})"
        status, reason, marks, errors = "failed", unmet, [], {cell: StepFailedError(unmet)}
    elif status == "failed" and not found.new:
        errors = {cell: StepFailedError(reason, log=trials[0].log)}
    # Those of a failure, or else of what went wrong on the way.
    logs = [error.log for error in errors.values() if error.log] or [
        *evidence.probe_logs,
        *(trial.log for trial in trials if trial.log and trial.attempts > 1),
    ]
    best = max(level or "host", required or "host", key=LEVELS.index)
    floor = [f"--require={best}"] if best != "host" and not policy.require else []
    record = CellRecord(
        id=cell,
        rocm=group.sdk,
        arch=arch,
        on=group.on,
        status=status,
        level=level,
        reason="; ".join([reason, *notes]),
        marks=marks,
        describe=_description(lines),
        backend="/".join(dict.fromkeys(re.split(r"[\s:,;]", line)[0] for line in lines.values())),
        device=evidence.device,
        tests=total([trial.counts for trial in trials if trial.counts]),
        attempts=max((trial.attempts for trial in trials), default=0),
        seconds=round(evidence.seconds, 2),
        logs=list(dict.fromkeys(map(str, logs or [each.log for each in trials if each.log]))),
        log_tail=tail_of(logs),
        reproduce=process.render([*orders.command_line, *floor, "--cell", cell]),
    )
    # What failed before any GPU took part is printed once for all the cells that it failed.
    shared = [trial.error for trial in trials]
    shared += [failure.error for trial in trials for failure in trial.failures]
    named = {}
    for at, error in errors.items():
        is_shared = level in (None, "host") and error in shared
        named[at if is_shared or at == cell else f"{cell} ({at})"] = error
    return TestResult(record, named if status == "failed" else {}, notes)


def _outcome(
    policy: TestPolicy,
    evidence: Evidence,
    known: Sequence[KnownFailure],
    found: ClassifiedFailures,
    *,
    is_flaky: bool,
) -> tuple[Status, str, list[Mark]]:
    level, trials = evidence.level, evidence.trials
    if found.new:
        return "failed", _summary(found.new), []
    assert level
    marks: list[Mark] = ["flaky"] if is_flaky else []
    all_skipped = any(
        trial.counts and not trial.counts.ran and not trial.failures for trial in trials
    )
    # Tests may all need a GPU. With one at hand, they have no such excuse.
    if all_skipped and level != "host":
        return "failed", "every test was skipped", []
    if found.known:
        reason = f"{'; '.join(found.reasons)} ({_summary(found.known)})"
        return "skipped", reason, ["known failure", *marks]
    if not policy.commands_at(level)[0]:
        return "skipped", "it installs and loads, but the recipe has no test.command", []
    if all_skipped:
        return "skipped", "every test was skipped", []
    facts = ["no GPU took part" if level == "host" else f"ran on {evidence.device}"]
    if is_flaky:
        facts.append(f"passed only at attempt {max(trial.attempts for trial in trials)}")
    if known:
        marks.append("unexpected pass")
        facts.append(f"passed, though it is listed as a known failure: {known[0].reason}")
    return "passed", "; ".join([*facts, *evidence.obstacles]), marks


def _joined(errors: Sequence[HipshipError]) -> HipshipError:
    """Return one error for all of a subject's. A full disk or the like stands alone."""
    errors = list(dict.fromkeys(errors))
    worst = max(errors, key=lambda error: error.exit_status)
    if len(errors) == 1 or not isinstance(worst, StepFailedError):
        return worst
    message = "; ".join(error.message for error in errors)
    remedy = "\n  ".join(error.remedy for error in errors if error.remedy)
    return StepFailedError(message, remedy, errors[0].log)


def _summary(errors: Mapping[str, Sequence[HipshipError]]) -> str:
    return "; ".join(f"{at}: {_joined(own).message}" for at, own in errors.items())


def _unmet_level(required: Level | None, evidence: Evidence, why_nothing_ran: str) -> str:
    assert evidence.level
    if not required:
        return ""
    if LEVELS.index(evidence.level) < LEVELS.index(required):
        wanted = "GPU" if required == "hardware" else "GPU or emulator"
        why = "; ".join(evidence.obstacles) or f"there is no {wanted} of its architecture to use"
        return f"the level {required} is required, but it ran at {evidence.level}: {why}"
    return why_nothing_ran and f"the level {required} is required, but {why_nothing_ran}"


def _description(lines: dict[str, str]) -> str:
    if len(set(lines.values())) > 1:
        return " | ".join(f"{at.rpartition('-')[2]}: {line}" for at, line in lines.items())
    return next(iter(lines.values()), "")
