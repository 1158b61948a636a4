"""Rules on a spec file."""

import re
from collections.abc import Iterator

from hipship.base.findings import Severity
from hipship.patches.findings import PatchFinding
from hipship.patches.lint.spelling import near, near_short
from hipship.patches.spec.reader import Spec, declared_conditions

_CONDITION = re.compile(r"(?<!%)%\{?(with|without)\s+(\w+)\b(?!%)")


def check(spec: Spec) -> Iterator[PatchFinding]:
    declared = declared_conditions(spec.text)
    code = re.split(r"(?m)^%changelog\b", spec.text)[0]
    for number, line in enumerate(code.split("\n"), start=1):
        for test, name in [] if re.match(r"\s*(#|%dnl)", line) else _CONDITION.findall(line):
            if name in declared:
                continue
            meant = next(iter(near(name, declared) or near_short(name, declared)), None)
            # Otherwise the distro's macros, or an included file, may define it.
            is_sure = near(name, declared) and not re.search(r"%include|%\{load", code)
            severity: Severity = "error" if is_sure else "warning"
            yield PatchFinding(
                "bcond-undeclared",
                severity,
                f"{spec.file}:{number}: no %bcond declares {name}, so %{{{test} {name}}} "
                f"is always {'false' if test == 'with' else 'true'}",
                f"Did you mean {meant}?" if meant else f"Add `%bcond {name} 0`.",
                file=str(spec.file),
                line=number,
                suggestion=meant,
            )
    for name in spec.unapplied:
        message = f"{name}: {spec.file} lists it, and no line of %prep applies it"
        remedy = "Add a %patch line for it, or drop it."
        yield PatchFinding("not-applied", "warning", message, remedy, name, file=str(spec.file))
