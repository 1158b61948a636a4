"""When a job in Slurm's queue is given up."""

import pytest

from hipship.executors.slurm import JobState


@pytest.mark.parametrize(
    ("reason", "seconds", "is_hopeless"),
    [
        ("PartitionTimeLimit", 1, True),
        ("PartitionConfig", 1, False),
        ("PartitionConfig", 120, True),
        ("PartitionDown", 9999, False),
    ],
)
def test_a_job_is_given_up_only_if_the_scheduler_says_it_cannot_start(reason, seconds, is_hopeless):
    assert JobState("PENDING", reason).is_hopeless(seconds) is is_hopeless
