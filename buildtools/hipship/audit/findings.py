"""The findings of the proof and of `hipship audit`: their remedies, and waiving them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from hipship.util.findings import Finding, Severity

if TYPE_CHECKING:
    from hipship.config.model import Waiver

_FOLLOW_THE_LIST = (
    "Make every HIP target follow CMAKE_HIP_ARCHITECTURES or GPU_TARGETS, "
    'or set the project\'s own variable to "{archs}" in build.definitions.'
)
REMEDIES = {
    "arch-missing": _FOLLOW_THE_LIST,
    "arch-partial": _FOLLOW_THE_LIST,
    "arch-unexpected": _FOLLOW_THE_LIST,
    "arch-needs-xnack": "Build without :xnack+ too, or have users set HSA_XNACK=1.",
    "default-arch-only": "Set CMAKE_HIP_ARCHITECTURES or GPU_TARGETS before HIP is enabled.",
    "no-gpu-code": (
        "Check that the build compiled its kernels as HIP. If they are in another package, "
        "name that one too."
    ),
    "gpu-code-unreadable": (
        "Try a newer hipship. If the file was stripped or patched after linking, try the original."
    ),
    "kpack-missing": "Name the package or the folder that holds the archives too.",
    "kernel-files-missing": (
        "Ship the library's kernel files for that GPU beside it, or use the machine's library."
    ),
    "rocm-bundled": "Don't install it: a process must use the one ROCm that the machine has.",
    "rocm-mixed": "Link all against one ROCm, in a clean build folder.",
    "soname-mismatch": "Remove prebuilt binaries from the source, so that the SDK links them all.",
    "soname-not-amds": "Build against AMD's ROCm, or say in the version whose it is for.",
    "run-path-leak": "Install with `cmake --install`, and make the run path start with $ORIGIN.",
    "version-tag-mismatch": "Take the tag from the ROCm that the build really used.",
}


@dataclass(frozen=True)
class AuditFinding(Finding):
    # The binary, or a pattern of several. Empty if it is about the whole artifact.
    path: str = ""
    file: str = ""
    # The recipe's reason for accepting it.
    waived: str | None = None

    def details(self) -> list[str]:
        return [f"  Waived: {self.waived}"] if self.waived else []


def finding(code: str, severity: Severity, message: str, path: str = "") -> AuditFinding:
    return AuditFinding(code, severity, message, REMEDIES[code], path)


def with_waivers(found: Iterable[AuditFinding], waivers: "Sequence[Waiver]") -> list[AuditFinding]:
    """A waived finding stays, as a note."""
    return [
        replace(each, severity="note", waived=reason) if reason else each
        for each in found
        for reason in [next((w.reason for w in waivers if _covers(w, each)), None)]
    ]


def _covers(waiver: "Waiver", found: AuditFinding) -> bool:
    # The library stands for the objects in it, and a folder for its files.
    endings = ("", "(*)", "/*")
    patterns = (f"*/{path}{ending}" for path in waiver.paths for ending in endings)
    is_there = not waiver.paths or any(fnmatchcase(f"/{found.path}", each) for each in patterns)
    return waiver.code == found.code and is_there
