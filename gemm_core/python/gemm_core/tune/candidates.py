"""Candidates and their trials, as the search, the workers and the journal exchange them."""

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
    """One way to compute a shape. Without a back end, it is whatever `matmul` chooses."""

    backend: str | None
    settings: str = ""
    code: bytes = field(default=b"", repr=False)


class Trial(NamedTuple):
    """The result of trying one candidate."""

    status: Status
    microseconds: float | None = None
    detail: str = ""
    """The kernel's name, or what went wrong."""


class PlanInfo(NamedTuple):
    """What a plan runs, as gemm_core_plan_describe reports it."""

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
    """The name of a candidate. `source` is a back end, or Triton, whose names are configs."""

    source: str
    name: str
