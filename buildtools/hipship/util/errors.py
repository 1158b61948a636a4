"""Expected failures, each with an exit status and a remedy, and help in wording them."""

import difflib
import errno
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hipship.util.findings import Finding
from hipship.util.secrets import redact

# Every expected failure, with its exit status and a remedy. Only a bug shows a traceback.


class HipshipError(Exception):
    exit_status = 1

    def __init__(self, message: str, remedy: str = "", log: Path | None = None) -> None:
        self.message = redact(message)
        self.remedy = redact(remedy)
        self.log = log
        super().__init__(self.message)

    def __reduce__(self) -> tuple[object, ...]:
        """Lets an error return from a job on another machine, whatever its class's arguments."""
        return _blank, (type(self), self.message), self.__dict__


def _blank(kind: type[HipshipError], message: str) -> HipshipError:
    return kind.__new__(kind, message)


class StepFailedError(HipshipError):
    """A download, patch, build, proof or test went wrong."""


class ProofError(StepFailedError):
    """An artifact was built, and is not what was asked for."""

    def __init__(self, findings: Sequence[Finding], log: Path | None) -> None:
        message = "the proof failed: " + "; ".join(finding.message for finding in findings)
        super().__init__(message, " ".join(dict.fromkeys(each.remedy for each in findings)), log)
        self.findings = findings


class BadInputError(HipshipError):
    """A flag, recipe, lock or other input file is wrong."""

    exit_status = 2


class MachineError(HipshipError):
    """This machine lacks a tool, a permission or room."""

    exit_status = 3


class SdkUnavailableError(HipshipError):
    """No source offers the ROCm version that was asked for."""

    exit_status = 3


class NotOnMachineError(SdkUnavailableError, MachineError):
    """This machine lacks what one SDK needs. The other SDKs' cells go on."""


class Cancelled(BaseException):
    """Unwinds a worker thread after Ctrl-C, as KeyboardInterrupt unwinds the main one."""


def disk_full(where: object, log: Path | None = None) -> MachineError:
    return MachineError(
        f"no space left on the disk that holds {where}",
        "Free some space, or point HIPSHIP_CACHE or --output at a larger disk, and run again.",
        log,
    )


@contextmanager
def explaining_os_errors() -> Iterator[None]:
    """Turn what the file system refuses into an error with a remedy."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        where = error.filename2 or error.filename or "the cache or the output folder"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise disk_full(where) from error
        raise MachineError(
            f"{where}: {error.strerror or error}", "Check that path and its permissions."
        ) from error


# Finding the cause of a failure in a tool's output.

_LINE_LIMIT = 400
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")

# From causes to consequences: a compiler's error explains ninja's, which explains pip's.
_CAUSES = [
    re.compile(pattern)
    for pattern in (
        r"^\S.*:\d+(:\d+)?: (fatal )?error: |undefined (reference to|symbol:)|^CMake Error",
        r"^(\S*/)?(clang|gcc|g\+\+|c\+\+|cc|ld|lld)\S*: (fatal )?error: |^(fatal )?error: .*-",
        r"^(FAILED|ERROR) \S+\.py|^dh_install: warning: .* missing files",
        r"^E: |^dpkg: (error|dependency problems)"
        r"|^dh\w*: error: |^dpkg-(?!buildpackage)\S+: error: ",
        r"^[\w.]*(Error|Exception): |^ERROR:? |^error: ",
        r"(?i)\berror\b",
    )
]


def first_error(output: str) -> str:
    # Before lines are cut, since half a URL is no longer known as one.
    text = redact(_COLOUR.sub("", output))
    lines = [line[:_LINE_LIMIT] for line in text.splitlines()]
    for cause in _CAUSES:
        for number, line in enumerate(lines):
            if cause.search(line.strip()):
                return _with_continuation(lines, number)
    return next((line.strip() for line in reversed(lines) if line.strip()), "it printed nothing")


def _with_continuation(lines: list[str], number: int) -> str:
    """CMake and dpkg end a heading with a colon, and indent the cause below it."""
    words = [lines[number].strip()]
    if words[0].endswith(":"):
        for line in lines[number + 1 : number + 9]:
            if line.strip() and not line[0].isspace():
                break
            words += line.split()
    return " ".join(words)


def failure(what: str, output: str, log: Path | None = None, remedy: str = "") -> HipshipError:
    if "No space left on device" in output or "Disk quota exceeded" in output:
        return disk_full("the cache", log)
    return StepFailedError(f"{what} failed: {first_error(output)}", remedy, log)


# Answers to typing mistakes.


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The nearest known word as a question, else the list of them."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    if nearest:
        return f"did you mean {by_lower_case[nearest[0]]!r}?"
    return "choose from " + ", ".join(by_lower_case.values()) if by_lower_case else "there are none"


def near_miss(word: str, known: Iterable[str]) -> str | None:
    """The known word that this one is almost surely a slip for. Other words may well be right."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.85)
    return by_lower_case[nearest[0]] if nearest and nearest[0] != word.lower() else None


def unknown(kind: str, word: str, known: Iterable[str]) -> str:
    return f"unknown {kind} {word!r}; {did_you_mean(word, known)}"
