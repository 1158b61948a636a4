"""Where cells run: on this machine, or as jobs on others that share its files."""

from collections.abc import Callable
from typing import Protocol, TypeVar

Outcome = TypeVar("Outcome")


class Cluster(Protocol):
    @property
    def max_jobs(self) -> int: ...

    def has_gpus_for(self, arch: str) -> bool: ...

    def call(self, name: str, arch: str | None, work: Callable[[], Outcome]) -> Outcome:
        """Runs `work`, which must pickle, on a node with that GPU or with none, and waits."""
