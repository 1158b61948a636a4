"""A list of GPU architectures written into the source, where it goes stale."""

import re
from collections.abc import Iterator

from hipship.base.findings import Severity
from hipship.patches.findings import PatchFinding, listed
from hipship.patches.lint.subject import Excerpt, LintContext, Place

# `__gfx90a__` is the compiler's answer to a question, and no list.
_ARCH = re.compile(r"(?<![\w/])(?:gfx(?:\d{2,3}[\da-fX]|\d+(?:-\d)?-generic)|sm_\d{2,3}[af]?)\b")
# CUDA's are bare numbers, which only the variable tells from others.
_CUDA_LIST = re.compile(r"CUDA_ARCH(?:ITECTURES|_LIST|S)[\s:?=\"']+((?:\d[\w.+-]*[;, ]*)+)")
_TARGETS = re.compile(
    r"(GPU_TARGETS|HIP_ARCHITECTURES|ROCM_ARCH|GPU_ARCHS|offload-arch|amdgpu-target)\b"
    r"|CUDA_ARCH(ITECTURES|_LIST|S)\b"
)
_REMEDY = "Take the architectures from the build (GPU_TARGETS), or ask the library at run time."


def check(subject: LintContext) -> Iterator[PatchFinding]:
    for change in subject.of("c", "cmake", "other"):
        for new, old in zip(change.new, change.old, strict=True):
            was_listed = len(_archs_in(old.code)) > 1
            for place, text in _runs(new):
                archs = _archs_in(text)
                if len(archs) > 1 or _TARGETS.search(text) or was_listed:
                    severity: Severity = (
                        "note" if was_listed and not _TARGETS.search(text) else "warning"
                    )
                    verb = "changes a hard-coded list of" if was_listed else "hard-codes"
                    problem = f"{verb} architectures: {listed(archs, 6)}"
                    yield place.finding("hard-coded-archs", severity, problem, _REMEDY)


def _archs_in(code: str) -> list[str]:
    numbers = re.findall(r"[^;, ]+", " ".join(_CUDA_LIST.findall(code)))
    return list(dict.fromkeys([*_ARCH.findall(code), *numbers]))


def _runs(excerpt: Excerpt) -> list[tuple[Place, str]]:
    """Added lines that name an architecture, with those close together joined."""
    runs: list[tuple[Place, str]] = []
    last = 0
    for place, text in excerpt.changed_lines():
        if _archs_in(text):
            if runs and place.line - last <= 3:
                runs[-1] = (runs[-1][0], f"{runs[-1][1]} {text}")
            else:
                runs.append((place, text))
            last = place.line
    return runs
