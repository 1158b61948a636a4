"""Commands in the real podman, on an image of a few of this machine's programs. None is pulled."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from hipship.runtime.base import Mount
from hipship.runtime.container import Container, find_engine
from hipship.util import settings
from hipship.util.cache import Cache
from hipship.util.errors import MachineError
from support.command import processes_naming, wait_until
from support.podman import private_podman

pytestmark = pytest.mark.slow

IMAGE = "localhost/tiny:1"
TOOLS = ("env", "head", "ls", "setsid", "sleep", "touch")
PROGRAMS = ["/bin/sh", *(f"/usr/bin/{name}" for name in TOOLS)]
SLEEPER = f"""
from hipship.util import process
from hipship.runtime.container import Container, find_engine
process.{{}}(Container(find_engine(), "{IMAGE}").wrap(["sleep", "600"]))
"""


@pytest.fixture(scope="module")
def podman(tmp_path_factory):
    libraries = subprocess.check_output(["ldd", *PROGRAMS], text=True)
    files = {*PROGRAMS, "/usr/bin/true", *re.findall(r"(/\S+) \(0x", libraries)}
    with Cache(settings.cache_directory()).scratch() as scratch, private_podman(scratch) as podman:
        tar = ["tar", "--create", "--dereference", "--directory=/", f"--file={scratch}/tiny.tar"]
        subprocess.run([*tar, *(file.lstrip("/") for file in files)], check=True)
        podman("import", scratch / "tiny.tar", IMAGE)
        yield podman


@pytest.fixture
def container(podman, monkeypatch):
    for name, value in podman.env.items():
        monkeypatch.setenv(name, value)
    return Container(find_engine(), IMAGE)


# podman's stand-in for Docker's API can't take a comma or a quote in a mount.
@pytest.mark.parametrize(
    ("engine", "name", "inside"),
    [
        ("podman", 'my, own: "a=b"', '/a b,c:d="e"'),
        ("podman", "plain", "/tmp"),
        ("docker", "my own: a=b", "/a b:c"),
    ],
)
def test_it_writes_as_the_user_in_a_read_only_image_with_no_network(
    podman, container, tmp_path, monkeypatch, engine, name, inside
):
    if not shutil.which(engine):
        pytest.skip("docker's client is not installed")
    (directory := tmp_path / name).mkdir()
    script = "touch made; touch /usr/made || echo read-only; ls /sys/class/net; exit 7"
    with podman.as_docker() if engine == "docker" else nullcontext({}) as variables:
        for variable, value in variables.items():
            monkeypatch.setenv(variable, value)
        mounts = (Mount(directory, inside, writable=True),)
        runtime = Container(find_engine(), IMAGE, mounts=mounts, cwd=inside)
        result = runtime.capture(["/bin/sh", "-c", script])
    assert (result.status, result.stdout.split()[:1]) == (7, ["read-only"]), result.output
    assert "lo" in result.stdout.split()
    assert "eth" not in result.stdout
    assert (directory / "made").stat().st_uid == os.getuid()


def test_a_test_gets_its_device_and_an_engine_that_is_root_writes_as_the_user(
    container, tmp_path, monkeypatch
):
    if os.geteuid() == 0:
        monkeypatch.setattr(os, "geteuid", lambda: 1234)
    tmp_path.chmod(0o777)
    device = Mount(Path("/dev/zero"), "/dev/kfd", is_device=True)
    runtime = container.extended(device, Mount(tmp_path, "/out", True))
    runtime.check("reading the device", ["/bin/sh", "-c", "head -c 3 /dev/kfd > /out/read"])
    read = tmp_path / "read"
    assert (read.read_bytes(), read.stat().st_uid) == (bytes(3), os.geteuid())


@pytest.mark.parametrize("way", ["run", "run_attached"])
def test_a_killed_run_leaves_no_container(podman, container, way):
    with subprocess.Popen([sys.executable, "-c", SLEEPER.format(way)]) as child:
        try:
            wait_until(lambda: "sleep 600" in podman("ps", "--no-trunc"), child)
        finally:
            child.kill()
    wait_until(lambda: not podman("ps", "--all", "--quiet"), seconds=60)


def test_the_time_limit_ends_the_container_and_its_daemons(podman, container, tmp_path):
    script = 'setsid /bin/sh -c "echo begun; sleep 600; :" "$0" & sleep 600'
    result = container.capture(["/bin/sh", "-c", script, tmp_path], timeout=5)
    assert (result.timed_out, result.stdout) == (True, "begun\n")
    wait_until(lambda: not podman("ps", "--all", "--quiet"), seconds=60)
    wait_until(lambda: not processes_naming(tmp_path), seconds=10)


def test_a_throwaway_image_is_removed_with_a_container_that_still_runs_in_it(podman, container):
    before = podman("images", "--all", "--quiet")
    with container.throwaway(None) as runtime:
        runtime.check("installing", ["touch", "/installed"])
        child = subprocess.Popen(runtime.wrap(["sleep", "600"]), stdin=subprocess.DEVNULL)
        wait_until(lambda: "sleep 600" in podman("ps", "--no-trunc"), child)
    assert (podman("images", "--all", "--quiet"), podman("ps", "--all", "--quiet")) == (before, "")
    child.wait()


def test_a_short_name_finds_the_image_that_has_the_full_one(podman, container):
    podman("tag", IMAGE, "registry.example.org/rocm/tiny:1")
    assert container.engine.inspect("rocm/tiny:1").id == container.engine.inspect(IMAGE).id


def test_an_engine_that_cannot_start_an_image_says_so(container):
    container.require_start(IMAGE)
    broken = Container(container.engine, IMAGE, options=["--device=/dev/no-such-node"])
    with pytest.raises(MachineError, match=f"podman can't start {IMAGE}: .*no-such-node"):
        broken.require_start(IMAGE)
