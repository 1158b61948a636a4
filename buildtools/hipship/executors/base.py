"""Chooses where cells run: on this machine, or as jobs of a cluster that shares its files."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from hipship.config.loader import Recipe
from hipship.util.cache import Cache
from hipship.util.errors import BadInputError, unknown_name

Outcome = TypeVar("Outcome")

DEFAULT_EXECUTOR = "local"
EXECUTORS = (DEFAULT_EXECUTOR, "slurm")


class Cluster(Protocol):
    # The most jobs that hipship may have in the cluster's queue at once.
    max_jobs: int

    def has_gpus_for(self, arch: str) -> bool:
        """Tell whether the recipe says how a job gets a GPU of this architecture."""

    def call(self, name: str, arch: str | None, work: Callable[[], Outcome]) -> Outcome:
        """Run `work` (picklable) on a node, with an `arch` GPU if given, and return its result."""


def open_cluster(executor: str, cache: Cache, recipe: Recipe) -> Cluster | None:
    """Return the cluster that --executor names, or None for this machine."""
    if executor.lower() not in EXECUTORS:
        raise BadInputError(f"--executor: {unknown_name('executor', executor, EXECUTORS)}")
    if executor.lower() == DEFAULT_EXECUTOR:
        return None
    from hipship.executors.slurm import SlurmCluster  # Slow to import.

    return SlurmCluster(cache, recipe)
