"""A NAME_FOUND that no search sets: CMake takes it for false, and says nothing."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from hipship.base.findings import Severity
from hipship.patches.findings import PatchFinding
from hipship.patches.lint import cmake
from hipship.patches.lint.spelling import known_packages, near, near_short, slips
from hipship.patches.lint.subject import Excerpt, LintContext, Place

_CODE = "found-never-set"


def check(subject: LintContext) -> Iterator[PatchFinding]:
    uses: dict[tuple[str, str, str], tuple[Place, re.Match[str]]] = {}
    searches: dict[str, Place] = {}
    removed: dict[str, Place] = {}
    for change in subject.of("cmake", "c"):
        read = cmake.tests if change.language == "cmake" else cmake.tests_in_template
        for excerpt in change.new:
            for use in read(excerpt.code):
                if place := excerpt.changed_place(use.start()):
                    uses.setdefault((place.patch, place.file, use[0]), (place, use))
    for change in subject.of("cmake"):
        searches |= _searches_in(change.new)
        removed |= _searches_in(change.old)
    if not uses and not searches and not removed:
        return
    judge = _Judge(cmake.gather(subject.known_code("cmake")), searches, subject.tree is not None)
    explained = set()
    for place, use in uses.values():
        if finding := judge.test(use, place):
            explained |= {use[1]} if finding.suggestion else set()
            yield finding
    before = cmake.gather((c.name, each.code) for c in subject.of("cmake") for each in c.old)
    tests = (use for _, code in subject.known_code("cmake") for use in cmake.tests(code))
    for name in sorted({use[1] for use in tests if use[2] == "FOUND"} - explained):
        findings = list(judge.searches_for(name, before))
        yield from findings
        if name in removed and subject.tree and not findings and not judge.is_set(name):
            problem = f"the patch removes the search for {name}, and {name}_FOUND is still tested"
            remedy = "If that is to turn the feature off, all is well."
            yield removed[name].finding(_CODE, "note", problem, remedy)


def _searches_in(excerpts: Iterable[Excerpt]) -> dict[str, Place]:
    lines = (each for excerpt in excerpts for each in excerpt.changed_lines())
    return {name: place for place, line in lines for name in cmake.gather([("", line)]).searched}


def _is_real(name: str) -> bool:
    return name.lower() in known_packages("modules", "rocm", "others")


@dataclass(frozen=True)
class _Judge:
    facts: cmake.CMakeFacts
    # Those on lines that the patches add.
    searches: dict[str, Place]
    has_tree: bool

    def is_set(self, name: str) -> bool:
        facts, modules = self.facts, known_packages("modules")
        in_capitals = {each.upper() for each in facts.searched if each.lower() in modules}
        packages = {*facts.searched, *facts.provided, *in_capitals, "PKG_CONFIG"}
        # A component has a variable of its own: Boost_system_FOUND.
        owners = (name[: cut.start()] for cut in re.finditer("_", name))
        is_component = any(owner in packages for owner in owners) and not near(name, facts.searched)
        # Whatever a macro does with a slip for a real package's name, it won't find that.
        is_slip = not _is_real(name) and any(
            _is_real(other) and slips(name, other) for other in near(name, facts.searched)
        )
        return name in packages or (name in facts.handed_over and not is_slip) or is_component

    def test(self, use: re.Match[str], place: Place) -> PatchFinding | None:
        variable, name = use[0], use[1]
        if use[2] != "FOUND":
            alike = [name] if name in self.facts.searched else near(name, self.facts.searched)
            if not alike or variable in self.facts.words:
                return None
            why, is_sure = f"the search sets {alike[0]}_FOUND", self.has_tree and alike[0] == name
            return _slip(place, variable, alike[0], why, is_sure)
        if self.is_set(name):
            return None
        others = near(name, {*self.facts.searched, *self.facts.provided})
        if others := [each for each in others if not (_is_real(name) and slips(name, each))]:
            meant = self._likeliest(use, others)
            is_searched = meant in self.facts.searched
            why = f"the search is for {meant}" if is_searched else f"{meant}_FOUND is set"
            return _slip(place, variable, meant, why, self._is_sure(name, meant))
        if not _is_real(name) and (others := near(name, known_packages("rocm"))):
            return _slip(
                place, variable, self._likeliest(use, others), "we know no such package", False
            )
        if not _is_real(name) and (others := near_short(name, self.facts.searched)):
            return _slip(place, variable, others[0], f"the search is for {others[0]}", False)
        if not self.has_tree:
            return None
        problem = f"{variable} is tested, and the tree searches for no package {name}"
        remedy = f"Unless another package's files set it, add find_package({name})."
        return place.finding(_CODE, "warning", problem, remedy)

    def _likeliest(self, use: re.Match[str], others: list[str]) -> str:
        """`hipblast` is as near to `hipblas` as to `hipblaslt`. The patch tells which."""
        guarded = re.split(r"\bendif\b", use.string[use.end() :].lower())[0]

        def rank(other: str) -> tuple[bool, bool, bool]:
            is_named = re.search(rf"{re.escape(other.lower())}(?![a-z0-9])", guarded)
            return slips(use[1], other) > 0, not is_named, other not in self.searches

        return min(others, key=rank)

    def _is_sure(self, name: str, meant: str) -> bool:
        if name.isupper() and not slips(name, meant):
            # A find module or config file may set the name in capitals, as Eigen3's does.
            unseen = frozenset() if self.has_tree else known_packages("wrapped")
            return meant.lower() in known_packages("rocm") - unseen
        if name == "hip" and not self.has_tree:
            # HIP is a find module and hip a config file, and projects search for both.
            return False
        if name in self.facts.handed_over and meant.lower() not in known_packages("rocm"):
            return False
        return slips(name, meant) < 2 or (self.has_tree and meant in self.facts.searched)

    def searches_for(self, name: str, before: cmake.CMakeFacts) -> Iterator[PatchFinding]:
        """The slip can be in a search that a patch writes, and not in the test."""
        new = self.searches.keys() - before.searched
        for search in () if self.is_set(name) else near(name, new):
            if slips(name, search) and _is_real(search) and _is_real(name):
                continue
            replaces = name in before.searched and self._is_sure(name, search)
            is_unheard_of = _is_real(name) and not _is_real(search) and slips(name, search) < 2
            is_sure = (replaces and self.has_tree) or (
                is_unheard_of and (replaces or self.has_tree)
            )
            severity: Severity = "error" if is_sure else "warning"
            problem = f"the search is for {search}, and the test for {name}_FOUND"
            yield self.searches[search].finding(
                _CODE, severity, problem, f"Did you mean {name}?", name
            )


def _slip(place: Place, variable: str, meant: str, why: str, is_sure: bool) -> PatchFinding:
    verdict = "nothing sets it, so it is always false" if is_sure else "may never be set"
    severity: Severity = "error" if is_sure else "warning"
    problem, suggestion = f"{variable} is tested, and {verdict}: {why}", f"{meant}_FOUND"
    return place.finding(_CODE, severity, problem, f"Did you mean {suggestion}?", suggestion)
