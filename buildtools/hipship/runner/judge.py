"""From what ran to a cell's status."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hipship.base import process
from hipship.base.errors import HipshipError, StepFailedError
from hipship.recipe.cells import matches
from hipship.recipe.fields import LEVELS, Level
from hipship.runner.counts import total
from hipship.runner.journal import tail_of
from hipship.runner.orders import Group, Orders, Policy
from hipship.runner.records import CellRecord, Mark, Status
from hipship.runner.trial import Trial


@dataclass
class Evidence:
    """What became of one cell."""

    # None if nothing was run.
    level: Level | None = None
    trials: Sequence[Trial] = ()
    device: str = ""
    # Why it reached no better level, and the logs that say more.
    obstacles: list[str] = field(default_factory=list)
    probe_logs: list[Path] = field(default_factory=list)
    seconds: float = 0.0


@dataclass(frozen=True)
class Verdict:
    record: CellRecord
    # By the cell that they come from: the build cell, if they are not this one's alone.
    errors: dict[str, HipshipError]


def judge(orders: Orders, group: Group, arch: str, evidence: Evidence) -> Verdict:
    cell, policy = group.cell_id(arch), orders.policy
    level, trials = evidence.level, evidence.trials
    errors = {trial.subject: error for trial in trials if (error := trial.error_for(arch))}
    lines = {
        trial.subject: trial.descriptions[arch] for trial in trials if arch in trial.descriptions
    }
    if not errors and policy.checks_expectations:
        errors = _unmet_expectations(policy, cell, level, lines)
    status, reason, marks = _outcome(policy, cell, evidence, errors)
    why_nothing_ran = reason if status == "skipped" and not errors else ""
    required = policy.required_of(cell)
    if (
        status != "failed"
        and level
        and (unmet := _unmet_level(required, evidence, why_nothing_ran))
    ):
        unmet += "" if policy.require else f" (it last failed at {required})"
        status, reason, marks, errors = "failed", unmet, [], {cell: StepFailedError(unmet)}
    elif status == "failed" and not errors:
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
        reason=reason,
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
    is_shared = level in (None, "host") and any(each.error in errors.values() for each in trials)
    named = {at if is_shared or at == cell else f"{cell} ({at})": errors[at] for at in errors}
    return Verdict(record, named if status == "failed" else {})


def _outcome(
    policy: Policy, cell: str, evidence: Evidence, errors: dict[str, HipshipError]
) -> tuple[Status, str, list[Mark]]:
    level, trials = evidence.level, evidence.trials
    known = next(
        (
            failure.reason
            for failure in policy.test.known_failures
            if level and matches(cell, failure.cells) and level in (failure.levels or LEVELS)
        ),
        None,
    )
    if errors:
        reason = "; ".join(f"{at}: {why.message}" for at, why in errors.items())
        # A full disk or a stale lock is not the failure that is known.
        if known and all(isinstance(error, StepFailedError) for error in errors.values()):
            return "skipped", f"{known} ({reason})", ["known failure"]
        return "failed", reason, []
    assert level
    if not policy.commands_at(level)[0]:
        return "skipped", "it installs and loads, but the recipe has no test.command", []
    if any(trial.counts and not trial.counts.ran for trial in trials):
        # Tests may all need a GPU. With one at hand, they have no such excuse.
        return "skipped" if level == "host" else "failed", "every test was skipped", []
    marks: list[Mark] = []
    facts = ["no GPU took part" if level == "host" else f"ran on {evidence.device}"]
    if (attempts := max(trial.attempts for trial in trials)) > 1:
        marks.append("flaky")
        facts.append(f"passed only at attempt {attempts}")
    if known:
        marks.append("unexpected pass")
        facts.append(f"passed, though it is listed as a known failure: {known}")
    return "passed", "; ".join([*facts, *evidence.obstacles]), marks


def _unmet_expectations(
    policy: Policy, cell: str, level: Level | None, lines: dict[str, str]
) -> dict[str, HipshipError]:
    return {
        subject: StepFailedError(
            f"{cell} should show {expectation.shows!r}, but shows {line!r}",
            "Something fell back. If that is now right, change test.expect.",
        )
        for expectation in policy.test.expect
        if matches(cell, expectation.cells) and level in (expectation.levels or LEVELS)
        for subject, line in lines.items()
        if not re.match(rf"{re.escape(expectation.shows)}(?![\w-])", line)
    }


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
