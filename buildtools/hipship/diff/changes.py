"""The findings of `hipship diff`."""

from collections.abc import Iterable
from dataclasses import dataclass

from hipship.base.findings import Finding, Severity

# Each is an error, with its remedy.
LOSSES = {
    "artifact-lost": "Build its cell too.",
    "binary-lost": "Look at what the build and the packaging install.",
    "arch-lost": "Put it back in the list of architectures.",
    "rocm-lost": "Build for that ROCm too.",
    "feature-lost": 'Find why it is off. With mode = "on", the build says.',
    "library-lost": "Find why the build no longer uses it.",
    "soname-lost": "Programs that link the old name must be rebuilt.",
    "symbol-lost": "Export it again, or raise the soname.",
    "patch-lost": "Put it back in the series, unless the source has taken it in.",
    "gpu-code-unreadable": "`hipship audit` tells more.",
}
OTHERS = (
    *("artifact-added", "binary-added", "arch-added", "rocm-added", "feature-added"),
    *("needs-changed", "symbol-added", "weak-symbol-lost", "patch-added", "patch-changed"),
    *("sdk-changed", "size-changed", "no-manifest"),
)
_MOST_NAMED = 8


@dataclass(frozen=True)
class DiffFinding(Finding):
    # All that the message may only count.
    items: tuple[str, ...] = ()
    # The new artifact, or the old one if it has no successor.
    file: str = ""


def change(code: str, text: str, items: Iterable[str] = (), *, warns: bool = False) -> DiffFinding:
    listed = tuple(items)
    more = f" and {len(listed) - _MOST_NAMED} more" if listed[_MOST_NAMED:] else ""
    message = f"{text}: {', '.join(listed[:_MOST_NAMED])}{more}" if listed else text
    if code in LOSSES:
        remedy = f"{LOSSES[code]} If it is meant, pass --allow {code}."
        return DiffFinding(code, "error", message, remedy, listed)
    assert code in OTHERS
    severity: Severity = "warning" if warns else "note"
    return DiffFinding(code, severity, message, "Check that it is meant.", listed)


def changed(code: str, text: str, items: Iterable[str]) -> list[DiffFinding]:
    """Nothing if there are no items."""
    return [change(code, text, listed)] if (listed := list(items)) else []
