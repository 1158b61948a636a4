"""An #if without its #endif, or the reverse."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from hipship.base.findings import Severity
from hipship.patches.findings import PatchFinding
from hipship.patches.lint.languages import without_comments
from hipship.patches.lint.subject import ChangedFile, Excerpt, LintContext, Place
from hipship.patches.snapshot import Snapshot

_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(if|elif|else|endif)(?:n?def)?\b", re.MULTILINE)
_DEPTH = {"if": 1, "endif": -1}
_REMEDY = "Give every #if its #endif."


def check(subject: LintContext) -> Iterator[PatchFinding]:
    # A later patch may close what an earlier one opens.
    by_file = defaultdict(list)
    for change in subject.of("c"):
        by_file[change.name].append(change)
    for name, changes in by_file.items():
        places = [place for change in changes for place, _ in _directives(change)]
        if not places:
            continue
        if subject.tree and all(change.before for change in changes):
            fault = _first_fault(_code_of(name, subject.tree))
            if fault and not _first_fault(_code_of(name, changes[0].before)):
                line, problem = fault
                place = _culprit(changes) or min(places, key=lambda each: abs(each.line - line))
                problem = f"after the patch, {problem} (line {line})"
                yield place.finding("unbalanced-if", "error", problem, _REMEDY)
        elif len(changes) == 1 and (whole := _new_file(changes[0])):
            if fault := _first_fault(whole.code):
                line, problem = fault
                yield whole.lines[line - 1][0].finding("unbalanced-if", "error", problem, _REMEDY)
        elif not changes[-1].diff.deletes:
            yield from _by_counting(changes)


def _directives(change: ChangedFile) -> Iterator[tuple[Place, int]]:
    """Each that the patch adds or removes, and what that does to the depth."""
    for new, old in zip(change.new, change.old, strict=True):
        found = [
            (place, sign * _DEPTH.get(directive[1], 0))
            for excerpt, sign in ((new, 1), (old, -1))
            for place, text in excerpt.changed_lines()
            if (directive := _DIRECTIVE.match(text))
        ]
        yield from sorted(found, key=lambda each: each[0].patch_line)


def _culprit(changes: Sequence[ChangedFile]) -> Place | None:
    """The first changed directive that no other one makes up for."""
    waiting: list[tuple[Place, int]] = []
    for place, step in (each for change in changes for each in _directives(change)):
        if (
            waiting
            and waiting[-1][1] == -step
            and (step < 0 or waiting[-1][0].patch_line + 3 > place.patch_line)
        ):
            waiting.pop()
        elif step:
            waiting.append((place, step))
    surplus = sum(step for _, step in waiting)
    return next((place for place, step in waiting if step * surplus > 0), None)


def _by_counting(changes: Sequence[ChangedFile]) -> Iterator[PatchFinding]:
    steps = [step for change in changes for _, step in _directives(change)]
    place, surplus = _culprit(changes), sum(steps)
    if place is None:
        return
    lines = [
        line for c in changes for hunk in c.diff.hunks for line in hunk.lines if line.tag != " "
    ]
    # A patch that does nothing but add an #endif, or remove one directive, may be the cure.
    is_lone = sum(bool(line.text.strip()) for line in lines) == abs(surplus)
    may_mend = is_lone and (surplus < 0 or all(line.tag == "-" for line in lines))
    has_comment = any(re.search(rb"/\*(?!.*\*/)|^(?!.*/\*).*\*/", line.text) for line in lines)
    severity: Severity = "warning" if may_mend or (has_comment and _is_cut(changes)) else "error"
    more, fewer = ("#if", "#endif") if surplus > 0 else ("#endif", "#if")
    problem = f"the patch leaves {abs(surplus)} more {more} than {fewer} in this file"
    yield place.finding("unbalanced-if", severity, problem, _REMEDY)


def _is_cut(changes: Sequence[ChangedFile]) -> bool:
    """A comment runs past a hunk, so we can't tell which directives count."""
    sides = (
        b"".join(side) for c in changes for hunk in c.diff.hunks for side in (hunk.old, hunk.new)
    )
    return any(side.count(b"/*") != side.count(b"*/") for side in sides)


def _new_file(change: ChangedFile) -> Excerpt | None:
    return change.new[0] if change.diff.creates and len(change.new) == 1 else None


def _code_of(name: str, tree: Snapshot | None) -> str:
    entry = tree and tree.get(name)
    return without_comments(entry.data, "c") if entry else ""


def _first_fault(code: str) -> tuple[int, str] | None:
    # The line of each open #if, and whether it has had its #else.
    stack: list[tuple[int, bool]] = []
    line, position = 1, 0
    for directive in _DIRECTIVE.finditer(code):
        line, position = line + code.count("\n", position, directive.start()), directive.start()
        if directive[1] == "if":
            stack.append((line, False))
        elif not stack:
            return line, f"an #{directive[1]} has no #if"
        elif directive[1] == "endif":
            stack.pop()
        elif stack[-1][1]:
            return line, f"an #{directive[1]} follows an #else"
        else:
            stack[-1] = (stack[-1][0], directive[1] == "else")
    return (stack[-1][0], "an #if has no #endif") if stack else None
