"""A guard and a definition that were meant for each other, and are spelled differently."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from hipship.base.findings import Severity
from hipship.patches.findings import PatchFinding
from hipship.patches.lint import preprocessor
from hipship.patches.lint.languages import language_of
from hipship.patches.lint.preprocessor import Macros, on_changed_lines
from hipship.patches.lint.spelling import known_packages, near, slips
from hipship.patches.lint.subject import LintContext, Place


def check(subject: LintContext) -> Iterator[PatchFinding]:
    sources, builds = subject.of("c"), subject.of("cmake", "other")
    guards = on_changed_lines((e for each in sources for e in each.new), preprocessor.tested)
    was_tested = {
        name for each in sources for e in each.old for name, _ in preprocessor.tested(e.code)
    }
    definitions: dict[str, list[Place]] = {}
    for changes, read in (
        (builds, preprocessor.defined_by_build),
        (sources, preprocessor.switches_in_source),
    ):
        was_defined = {name for each in changes for e in each.old for name, _ in read(e.code)}
        added = on_changed_lines((e for each in changes for e in each.new), read)
        definitions |= {name: places for name, places in added.items() if name not in was_defined}
    new = _NewNames(Macros(subject), guards, definitions)
    for name in guards:
        if name not in was_tested and (finding := new.judge_guard(name)):
            yield finding
    for name in list(definitions):
        if finding := new.judge_definition(name):
            yield finding


@dataclass
class _NewNames:
    known: Macros
    guards: dict[str, list[Place]]
    definitions: dict[str, list[Place]]

    @property
    def _has_tree(self) -> bool:
        return self.known.subject.tree is not None

    def judge_guard(self, name: str) -> PatchFinding | None:
        if self.known.may_be_defined(name):
            return None
        # Compilers and system headers define the names that start with an underscore.
        is_reserved = name.startswith("_")
        if meant := next(iter(self._near(name, self.definitions)), None):
            is_unused = not self.known.is_used(meant)
            # The build switches on most tests of the feature, and this one is a slip away.
            is_by_build = language_of(self.definitions[meant][0].file) != "c"
            is_odd_one = is_by_build and slips(name, meant) < 2
            is_probed = name.startswith("HAVE_") and not self._has_tree
            is_sure = not is_reserved and (is_unused or (is_odd_one and not is_probed))
            # HAVE_STRLCPY and HAVE_STRLCAT, or USE_CBLAS and USE_CUBLAS, may both be meant.
            is_sure = is_sure and (self._has_tree or slips(name, meant) < 2)
            is_sure = is_sure and not _name_two_packages(name, meant)
            if not is_unused:
                return self._never_defined(name, meant, "defined", is_sure)
            place = self.definitions.pop(meant)[0]
            if self.known.tests[name] > 1 or _package_in(name) > _package_in(meant):
                return self._never_tested(meant, place, name, is_sure)
            return self._never_defined(name, meant, "defined", is_sure)
        for meant in () if is_reserved else self.definitions:
            is_alike = _subject_of(meant) == _subject_of(name) and not self.known.is_used(meant)
            if is_alike and not self.known.follows_from(meant, name):
                return self._never_defined(name, meant, "defined", is_sure=False)
        if self.known.tests[name] > len(self.guards[name]):
            return None
        if not is_reserved and (meant := next(iter(self._near(name, self.known.defined)), None)):
            return self._never_defined(name, meant, "defined", is_sure=False)
        # Both spellings on one line are meant: `defined(__linux) || defined(__linux__)`.
        for meant in self._near(name, self.known.tests):
            is_beside = set(self.guards.get(meant, ())) & set(self.guards[name])
            is_commoner = (
                self.known.tests[meant] > self.known.tests[name] or meant not in self.guards
            )
            if slips(name, meant) < 2 and is_commoner and not is_beside:
                return self._never_defined(name, meant, "tested elsewhere", is_sure=False)
        return None

    def judge_definition(self, name: str) -> PatchFinding | None:
        if self.known.is_used(name) or not (candidates := self._near(name, self.known.tests)):
            return None
        meant = candidates[0]
        is_sure = self._has_tree and slips(name, meant) < 2 and not meant.startswith("_")
        is_sure = is_sure and not self.known.may_be_defined(meant)
        is_sure = is_sure and not _name_two_packages(name, meant)
        return self._never_tested(name, self.definitions[name][0], meant, is_sure)

    def _near(self, name: str, others: Iterable[str]) -> list[str]:
        """A prefix makes another name, as in NDEBUG, and so do underscores at the ends."""
        bare = name.strip("_")
        return [
            other
            for other in near(name, others)
            if len(bare) > 4 and other.strip("_")[:1].lower() == bare[:1].lower()
            if other.strip("_") != bare or (name.startswith("__") and other.startswith("__"))
            if not self.known.follows_from(other, name) and not self.known.follows_from(name, other)
        ]

    def _never_defined(self, name: str, meant: str, what: str, is_sure: bool) -> PatchFinding:
        problem = f"{name} is tested, and nothing {self._scope} defines it; {meant} is {what}"
        return _finding(self.guards[name][0], "macro-never-defined", is_sure, problem, meant)

    def _never_tested(self, name: str, place: Place, meant: str, is_sure: bool) -> PatchFinding:
        problem = f"{name} is defined, and nothing {self._scope} uses it; {meant} is tested"
        return _finding(place, "macro-never-tested", is_sure, problem, meant)

    @property
    def _scope(self) -> str:
        return "in the tree" if self._has_tree else "in the patch"


def _subject_of(macro: str) -> str:
    """USE_BLAS and HAVE_BLAS, or X_H and X_H_, are about one thing."""
    return re.sub(r"^(USE|HAVE|HAS|WITH|ENABLE)_", "", macro).rstrip("_")


def _packages_in(macro: str) -> frozenset[str]:
    return known_packages("modules", "rocm", "others").intersection(macro.lower().split("_"))


def _package_in(macro: str) -> int:
    """The length of the longest word that names a package: a sign that it is spelled right."""
    return max(map(len, _packages_in(macro)), default=0)


def _name_two_packages(one: str, other: str) -> bool:
    first, second = _packages_in(one), _packages_in(other)
    return bool(slips(one, other) and first - second and second - first)


def _finding(place: Place, code: str, is_sure: bool, problem: str, meant: str) -> PatchFinding:
    severity: Severity = "error" if is_sure else "warning"
    return place.finding(code, severity, problem, f"Did you mean {meant}?", meant)
