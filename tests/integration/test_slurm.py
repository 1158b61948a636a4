"""Cells as jobs of a real two-node Slurm, which ci/slurm.sh starts on a loopback of its own."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.command import REPOSITORY, finish, processes_naming, wait_until
from support.gpus import on_machine_with
from support.prebuilt import outcomes, start_daemon

pytestmark = pytest.mark.slow

SLURM = ("--executor", "slurm")
ON_NODES = (*SLURM, "--on", "local")
RESOURCES = """
describe = "echo $SLURMD_NODENAME $SLURM_JOB_PARTITION {level}"
[slurm.archs]
gfx90a = { constraint = "gfx90a", gres = "gpu:1" }
gfx110X = { partition = "rdna", gres = "gpu:1" }
"""


@pytest.fixture(scope="module")
def enter():
    """The command prefix that runs a program inside the cluster. Only its nodes have GPUs."""
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        nodes = on_machine_with(Path(directory, "node"), ["gfx90a", "gfx1100", "gfx1030"])
        with subprocess.Popen(
            [REPOSITORY / "ci/slurm.sh", f"{directory}/slurm", "sh", "-c", "echo ready; cat"],
            env={**os.environ, "NODE_PREFIX": " ".join(nodes)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as cluster:
            assert cluster.stdout.readline() == "ready\n"
            yield [f"{directory}/slurm/enter"]


def slurm(enter, *command):
    return subprocess.check_output([*enter, *command], text=True).split()


def test_a_build_is_a_job_and_its_failure_comes_back(hipship, enter):
    # The cluster has no network, so the build's tools are fetched outside it.
    (hipship.cwd / "CMakeLists.txt").rename(hipship.cwd / "kept")
    assert "the build failed" in hipship("build", expect=1).stderr
    assert "the build failed" in hipship("build", *SLURM, prefix=enter, expect=1).stderr

    (hipship.cwd / "kept").rename(hipship.cwd / "CMakeLists.txt")
    report = hipship("test", *SLURM, "--json", prefix=enter).json
    assert [cell["status"] for cell in report["builds"] + report["cells"]] == ["built", "passed"]
    jobs = slurm(enter, "squeue", "--noheader", "--states=all", "--format=%j")
    assert (jobs.count("scale-rocm5.7-wheel"), jobs.count("scale-rocm5.7-host")) == (2, 1)


def test_each_architecture_goes_to_its_nodes_and_the_rest_share_a_job_with_no_gpu(prebuilt, enter):
    prebuilt.write(archs="gfx90a gfx1100 gfx1030 gfx942", more=RESOURCES)
    cells = prebuilt.cells(*ON_NODES, prefix=enter)
    assert cells["gfx90a"]["describe"] == "alpha main hardware"
    assert cells["gfx1100"]["describe"] == "beta rdna hardware"
    assert cells["gfx1030"]["level"] == "host"
    assert cells["gfx1030"]["logs"] == cells["gfx942"]["logs"]


def test_a_cell_that_can_never_be_scheduled_says_why_and_the_others_run(prebuilt, enter):
    more = 'gfx942 = { constraint = "mi300" }\ngfx1030 = { options = "--time=2:00:00" }\n'
    prebuilt.write(archs="gfx90a gfx942 gfx1030", more=RESOURCES + more)
    result = prebuilt.run(*ON_NODES, prefix=enter, expect=1)
    cells = {cell["arch"]: cell for cell in result.json["cells"]}
    assert outcomes(cells) == {
        "gfx90a": ("passed", "hardware"),
        "gfx942": ("failed", None),
        "gfx1030": ("failed", None),
    }
    assert (
        "--constraint=mi300: Batch job submission failed: Invalid feature"
        in cells["gfx942"]["reason"]
    )
    assert "PartitionTimeLimit" in cells["gfx1030"]["reason"]
    assert "beta (partition rdna, features gfx1100, GRES gpu:1)" in result.stderr
    assert slurm(enter, "squeue", "--noheader", "--states=pending") == []


def test_a_partition_that_is_down_is_waited_for(prebuilt, enter):
    prebuilt.write(archs="gfx1100", more=RESOURCES)
    slurm(enter, "scontrol", "update", "partitionname=rdna", "state=down")
    try:
        child = prebuilt.start(*ON_NODES, "--json", prefix=enter)
        assert any("waits: PartitionDown" in line for line in child.stderr)
    finally:
        slurm(enter, "scontrol", "update", "partitionname=rdna", "state=up")
    assert finish(child).cells["rocm5.7-gfx1100"]["status"] == "passed"


def start_waiting(prebuilt, enter, tmp_path):
    """Start a cell that records each job and node that it runs on, and ends once `go` exists."""
    begun = tmp_path / "begun"
    begun.touch()
    prebuilt.write(
        f"{start_daemon(f'sleeper in {tmp_path}')}; "
        f"echo $SLURM_JOB_ID $SLURMD_NODENAME >>'{begun}'; "
        f"until test -e '{tmp_path}/go'; do sleep 0.1; done"
    )
    child = prebuilt.start(*ON_NODES, "--json", prefix=enter)

    def job_and_node(number):
        wait_until(lambda: begun.read_text().count("\n") > number, child)
        return begun.read_text().splitlines()[number].split()

    return child, job_and_node


def test_a_cancelled_job_and_a_lost_node_are_survived(prebuilt, enter, tmp_path):
    child, job_and_node = start_waiting(prebuilt, enter, tmp_path)
    slurm(enter, "scancel", job_and_node(0)[0])
    _, lost = job_and_node(1)
    slurm(enter, "scontrol", "update", f"nodename={lost}", "state=down", "reason=test")
    assert job_and_node(2)[1] != lost
    (tmp_path / "go").touch()
    result = finish(child)
    slurm(enter, "scontrol", "update", f"nodename={lost}", "state=resume")
    assert result.cells["rocm5.7-gfx90a"]["status"] == "passed"
    assert "ended as CANCELLED" in result.stderr
    assert "ended as NODE_FAIL" in result.stderr
    wait_until(lambda: not processes_naming(f"sleeper in {tmp_path}"), seconds=60)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_the_jobs_and_their_processes_end_with_hipship(prebuilt, enter, tmp_path, number, status):
    child, job_and_node = start_waiting(prebuilt, enter, tmp_path)
    job, _ = job_and_node(0)
    child.send_signal(number)
    finish(child, status)
    state = ["squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T"]
    wait_until(lambda: slurm(enter, *state) == ["CANCELLED"], seconds=60)
    wait_until(lambda: not processes_naming(f"sleeper in {tmp_path}"), seconds=60)
