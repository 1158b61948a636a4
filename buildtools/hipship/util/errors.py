"""Expected failures, each with an exit status and a remedy, and helpers to word them."""

import difflib
import errno
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hipship.util.findings import Finding
from hipship.util.secrets import mask_secrets

_MAX_LINE_LENGTH = 400
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")

# From causes to consequences: a compiler's error explains ninja's, which explains pip's.
_CAUSES = [
    re.compile(pattern)
    for pattern in (
        r"^\S.*:\d+(:\d+)?: (fatal )?error: |undefined (reference to|symbol:)|^CMake Error"
        r"|: (cannot find|unable to find library) -l",
        r"^(\S*/)?(clang|gcc|g\+\+|c\+\+|cc|ld|lld)\S*: (fatal )?error: "
        r"|^(fatal )?error: (?!subprocess-exited).*-",
        r"^(FAILED|ERROR) \S+\.py|^dh_install: warning: .* missing files",
        r"^E: |^dpkg: (error|dependency problems)"
        r"|^dh\w*: error: |^dpkg-(?!buildpackage)\S+: error: ",
        r"^[\w.]*(Error|Exception): |^ERROR:? |^error: (?!subprocess-exited)",
        r"(?i)\berror\b",
    )
]


class HipshipError(Exception):
    """An expected failure. It is printed without a traceback, which only a bug shows."""

    exit_status = 1

    def __init__(self, message: str, remedy: str = "", log: Path | None = None) -> None:
        self.message = mask_secrets(message)
        self.remedy = mask_secrets(remedy)
        self.log = log
        super().__init__(self.message)

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle any subclass, whatever its arguments, so that a cluster job can return it."""
        return Exception.__new__, (type(self), self.message), self.__dict__


class StepFailedError(HipshipError):
    """A download, patch, build, check of an artifact, or test went wrong."""


class ProofError(StepFailedError):
    """A built artifact fails the check of its contents, say for a missing GPU architecture."""

    def __init__(self, findings: Sequence[Finding], log: Path | None) -> None:
        message = "the proof failed: " + "; ".join(finding.message for finding in findings)
        remedies = dict.fromkeys(finding.remedy for finding in findings)
        super().__init__(message, " ".join(remedies), log)
        self.findings = findings


class BadInputError(HipshipError):
    """A flag, recipe, lock or other input file is wrong."""

    exit_status = 2


class MachineError(HipshipError):
    """This machine lacks a tool, a permission or disk space."""

    exit_status = 3


class SdkUnavailableError(HipshipError):
    """No package repository or other provider offers the ROCm version that was asked for."""

    exit_status = 3


class NotOnMachineError(SdkUnavailableError, MachineError):
    """This machine lacks what one SDK needs. The other SDKs' cells continue."""


class Cancelled(BaseException):
    """Unwinds a worker thread after Ctrl-C, as KeyboardInterrupt unwinds the main one."""


def _disk_full(where: object, log: Path | None = None) -> MachineError:
    return MachineError(
        f"no space left on the disk that holds {where}",
        "Free some space, as with `hipship cache prune --max-size 5G`, or point HIPSHIP_CACHE or "
        "--output at a larger disk, and run again.",
        log,
    )


@contextmanager
def translate_os_errors() -> Iterator[None]:
    """Turn an OSError in the block into a MachineError with a remedy."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        where = error.filename2 or error.filename or "the cache or the output directory"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise _disk_full(where) from error
        raise MachineError(
            f"{where}: {error.strerror or error}", "Check that path and its permissions."
        ) from error


def first_error(output: str) -> str:
    """Return the line of a tool's output that best explains its failure."""
    # Masked before lines are cut, since part of a secret would not be recognised.
    text = mask_secrets(_COLOUR.sub("", output))
    lines = [line[:_MAX_LINE_LENGTH] for line in text.splitlines()]
    for cause in _CAUSES:
        for number, line in enumerate(lines):
            if cause.search(line.strip()):
                return _with_continuation(lines, number)
    return next((line.strip() for line in reversed(lines) if line.strip()), "it printed nothing")


def _with_continuation(lines: list[str], number: int) -> str:
    """Return a line and, if it ends in a colon as in CMake and dpkg, the indented ones below."""
    words = [lines[number].strip()]
    if words[0].endswith(":"):
        for line in lines[number + 1 : number + 9]:
            if line.strip() and not line[0].isspace():
                break
            words += line.split()
    return " ".join(words)


def failure(what: str, output: str, log: Path | None = None, remedy: str = "") -> HipshipError:
    """Return the error for a failed command, with the cause taken from its output."""
    if "No space left on device" in output or "Disk quota exceeded" in output:
        return _disk_full("the cache", log)
    return StepFailedError(f"{what} failed: {first_error(output)}", remedy, log)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return "did you mean X?" for the nearest known word, or else "choose from A, B"."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    if nearest:
        return f"did you mean {by_lower_case[nearest[0]]!r}?"
    return "choose from " + ", ".join(by_lower_case.values()) if by_lower_case else "there are none"


def likely_typo_of(word: str, known: Iterable[str]) -> str | None:
    """Return the known word that `word` is almost surely a typo of, if there is one."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.85)
    return by_lower_case[nearest[0]] if nearest and nearest[0] != word.lower() else None


def unknown_name(kind: str, word: str, known: Iterable[str]) -> str:
    return f"unknown {kind} {word!r}; {did_you_mean(word, known)}"


def join_names(names: Iterable[str], most: int = 3) -> str:
    """Join the first few names for a message: "a, b, c and 2 more"."""
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
