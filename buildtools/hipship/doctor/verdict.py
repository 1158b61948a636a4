"""Will this run on that GPU with that ROCm, and if not, why?"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from packaging.version import Version

from hipship.audit.arch_checks import check_readable, may_hold_code
from hipship.audit.model import Binary
from hipship.audit.products import Product, RocmBuild
from hipship.audit.units import units_of
from hipship.base.findings import Finding, Severity
from hipship.doctor.examination import Inspection
from hipship.doctor.findings import finding
from hipship.doctor.parts import Component, Obstacle
from hipship.doctor.targets import RocmTarget
from hipship.rocm.libraries import is_rocm_library

Answer = Literal["runs", "runs-without", "unknown", "fails"]
# From the best to the worst.
ANSWERS: tuple[Answer, ...] = ("runs", "runs-without", "unknown", "fails")
_OF_CODE = ("arch-missing", "arch-needs-xnack", "code-too-new")


@dataclass(frozen=True)
class Diagnosis:
    path: str
    arch: str | None
    rocm: str
    # Which of its builds for several ROCm versions was judged.
    build: str | None
    verdict: Answer
    reason: str | None = None
    # Each feature that is lost, and why.
    without: dict[str, str] = field(default_factory=dict)


def judge(product: Product, target: RocmTarget, gpu: str | None) -> tuple[Diagnosis, list[Finding]]:
    """With no GPU named, only its libraries are judged."""
    examined = [(each, Inspection(product, each, target, gpu)) for each in product.builds]
    build, examination, parts = min(
        ((build, examination, examination.parts()) for build, examination in examined),
        key=lambda each: _rank(each[0], each[2], product, target),
    )
    label = build.label if len(product.builds) > 1 else None
    doubts = _findings("warning", (doubt for part in parts for doubt in part.doubts))

    def ending(answer: Answer, causes: list[Obstacle]) -> tuple[Diagnosis, list[Finding]]:
        found = _findings("error", causes)
        reason = found[0].message + (f", and {len(found) - 1} more" if found[1:] else "")
        if parts and examination.works_on_the_host and answer == "fails":
            reason += "; what it does without a GPU is not affected"
        return Diagnosis(product.name, gpu, target.name, label, answer, reason), found

    own = [each for each in build.binaries if not is_rocm_library(each.name)] or build.binaries
    units = units_of(own)
    # A loose file's own libraries lie around it.
    hidden = list(_unseen([*own, *(each for part in parts for each in part.own)], product, gpu))
    entries = [part for part in parts if part.is_entry]
    if gpu and not target.knows(gpu):
        return ending(
            "fails", [Obstacle("gpu-unsupported", f"{target.name} doesn't support {gpu}")]
        )
    if (hosts := [each for part in parts for each in part.own]) and all(
        each.is_foreign for each in hosts
    ):
        return ending("fails", [Obstacle("other-cpu", f"{hosts[0].path} is not for x86-64")])
    if parts and all(part.fails for part in entries or parts):
        return ending("fails", [each for part in entries or parts for each in _fatal(part)])
    if hidden:
        return ending("unknown", hidden)
    if not parts:
        return ending("fails", [Obstacle("no-gpu-code", "nothing in it uses an AMD GPU")])
    # Plugins without code of their own may still work, but it was not built for this GPU.
    missing = [each for part in parts for each in _fatal(part) if each.code in _OF_CODE]
    if missing and not any(map(examination.suits, units)):
        return ending("fails", missing)
    lost = [(each.loses or part.name, each) for part in parts for each in _worst(part)]
    without = {name: obstacle.text for name, obstacle in reversed(lost)}
    answer: Answer = "runs-without" if without else "runs"
    verdict = Diagnosis(
        product.name, gpu, target.name, label, answer, None, dict(sorted(without.items()))
    )
    warnings = _findings("warning", (obstacle for _, obstacle in lost))
    return verdict, [*warnings, *doubts, *_check_age(build.label or product.tag, target)]


def _unseen(own: list[Binary], product: Product, gpu: str | None) -> Iterator[Obstacle]:
    texts = [each.message for each in check_readable(own, "error")]
    if product.absent_parts and not units_of(own):
        texts.append(f"its GPU code may be in {', '.join(product.absent_parts)}")
    elif gpu and not any(may_hold_code(each) or each.compiles_code for each in own):
        texts += [
            f"{each.path} loads GPU code that is in an array of its own, or elsewhere"
            for each in own
            if each.loads_code and not is_rocm_library(each.name)
        ]
    return (Obstacle("gpu-code-unreadable", text) for text in texts)


def _fatal(part: Component) -> list[Obstacle]:
    """What keeps it from loading comes before what keeps it from computing."""
    fatal = (obstacle for obstacle in part.obstacles if not obstacle.loses)
    return sorted(fatal, key=lambda obstacle: not obstacle.code.startswith("library-"))


def _worst(part: Component) -> list[Obstacle]:
    return _fatal(part) or part.obstacles


def _findings(severity: Severity, obstacles: Iterable[Obstacle]) -> list[Finding]:
    return list(dict.fromkeys(finding(each.code, severity, each.text) for each in obstacles))


def _rank(
    build: RocmBuild, parts: list[Component], product: Product, target: RocmTarget
) -> tuple[object, ...]:
    """As a loader of plugins chooses: one that loads, and the newest that is no newer than ROCm."""
    shared = set.intersection(*({each.path for each in other.binaries} for other in product.builds))
    own = [part for part in parts if part.root.path not in shared]
    loading = [part for part in own if part.loads]
    is_found = any(all(each.code != "library-off-path" for each in part.doubts) for part in loading)
    label = Version(build.label or "0")
    is_newer = bool(target.version) and label > Version(str(target.version))
    age = (label.major, label.minor) if is_newer else (-label.major, -label.minor)
    failing = 0 if target.version else sum(part.fails for part in own)
    return not loading, not is_found, failing, is_newer, age


def _check_age(built_for: str | None, target: RocmTarget) -> Iterator[Finding]:
    if built_for and target.version and Version(built_for) > Version(target.version):
        message = f"it was built for ROCm {built_for}, which is newer than {target.version}"
        yield finding("built-for-newer-rocm", "warning", message)
