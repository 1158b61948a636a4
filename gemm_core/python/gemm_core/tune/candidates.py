"""The tuner's shared types: a candidate (a kernel to try), its trial (the outcome), and so on."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

TRITON = "triton"

Status = Literal[
    "ok", "slow", "refused", "spills", "late", "wrong", "failed", "crashed", "hung", "memory"
]
FAULTS = ("wrong", "failed", "crashed", "hung", "memory")
ENDED_AT_A_LIMIT = ("late", "hung", "memory")


@dataclass(frozen=True)
class Candidate:
    """A back end and kernel that the tuner tries for a GEMM. With no back end, `matmul` chooses."""

    backend: str | None
    settings: str = ""
    code: bytes = field(default=b"", repr=False)


class Trial(NamedTuple):
    """The outcome of trying one kernel on a GEMM: its time, or why it failed or was dropped."""

    status: Status
    microseconds: float | None = None
    detail: str = ""
    """The kernel's name, or what went wrong."""


class PlanInfo(NamedTuple):
    """The back end, kernel, device and library versions that a prepared GEMM would run with."""

    problem: str
    device: str
    libraries: str
    backend: str
    kernel: str


class Setup(NamedTuple):
    """A model of GPU or CPU, and the library versions of each back end that supports it."""

    device: str
    libraries: dict[str, str]


class CandidateId(NamedTuple):
    """Identifies a kernel to try: a back end and its settings, or "triton" and a config's name."""

    source: str
    name: str
