"""Builds that are interrupted, run at once, or lack disk space or user namespaces."""

import signal

import pytest

from support.command import finish, processes_naming, wait_until


def is_configuring(hipship):
    return any("HIP compiler" in log.read_text() for log in hipship.cache.glob("logs/*"))


def test_the_next_run_goes_on_after_ctrl_c_or_a_kill(hipship):
    for number, status in ((signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)):
        child = hipship.start("build")
        wait_until(lambda: is_configuring(hipship), child)
        child.send_signal(number)
        finish(child, expect=status)
        wait_until(lambda: not processes_naming(hipship.cache))
        assert not [*hipship.cache.glob("builds/*"), *hipship.cwd.glob("dist/*/*")]
        next(hipship.cache.glob("logs/*")).unlink()
    assert list(hipship.cache.glob("tmp/*"))
    assert hipship("build", "--json").cells["rocm5.7-wheel"]["status"] == "built"
    assert not list(hipship.cache.glob("tmp/*"))


def test_two_runs_at_once_build_a_cell_once(hipship):
    children = [hipship.start("build", "--json") for _ in range(2)]
    cells = [finish(child).cells["rocm5.7-wheel"] for child in children]
    assert sorted(cell["status"] for cell in cells) == ["built", "cached"]
    assert len(list(hipship.cwd.glob("dist/rocm5.7/*"))) == 3


@pytest.mark.parametrize(("place", "size"), [("scratch", "80k"), ("output", "16k")])
def test_a_full_disk_is_named_and_leaves_nothing_half_made(hipship, tmp_path, place, size):
    small = hipship.cache / "tmp" if place == "scratch" else hipship.cwd / "dist"
    small.mkdir()
    script = (
        f'mount -t tmpfs -o size={size} small "$0" && "$@"; status=$?\n'
        'find "$0" -type f > "$LEFT"; exit $status'
    )
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, small]
    result = hipship("build", prefix=prefix, env={"LEFT": str(tmp_path / "left")}, expect=3)
    assert "no space left on the disk" in result.stderr
    left = (tmp_path / "left").read_text().splitlines()
    assert left == []
    expected = "built" if place == "scratch" else "cached"
    assert hipship("build", "--json").cells["rocm5.7-wheel"]["status"] == expected


def test_disabled_user_namespaces_get_the_remedy(hipship):
    without = ["bwrap", "--unshare-user", "--disable-userns", "--uid", "1000"]
    without += ["--dev-bind", "/", "/"]
    stderr = hipship("build", prefix=without, expect=3).stderr
    assert "needs user namespaces" in stderr
    assert "sysctl" in stderr


def test_tests_run_in_a_copy_where_no_overlay_can_be_mounted(hipship, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/mount").write_text(f"#!/bin/sh\ntouch '{tmp_path}/refused'; exit 32\n")
    (tmp_path / "bin/mount").chmod(0o755)
    result = hipship("test", "--json", env={"PATH": f"{tmp_path}/bin:/usr/bin:/usr/sbin"})
    assert result.cells["rocm5.7-gfx90a"]["status"] == "passed"
    assert (tmp_path / "refused").exists()
