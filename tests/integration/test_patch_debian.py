"""Compares the patch commands with dpkg-source and quilt, on real packages and on hard cases."""

import os
import shutil
import subprocess

import pytest

from hipship.sdk.providers.debian import debian_mirror
from support.patching import (
    commit,
    contents,
    diff,
    numbered,
    patch_command,
    run,
    write,
    write_series,
)

# Small, and with many patches. A mirror may lack the files of one or two.
PACKAGES = ("procmail", "rocr-runtime", "unzip", "cron", "w3m", "gloo")
ENOUGH = 3
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
OURS = (".hipship.json",)


@pytest.fixture(scope="module")
def real_packages(tmp_path_factory):
    directory = tmp_path_factory.mktemp("debian")
    keyring = os.environ.get("HIPSHIP_DEBIAN_KEYRING") or KEYRING
    source = f"deb-src [signed-by={keyring}] {debian_mirror()} stable main\n"
    write(directory, {"sources.list": source, "lists/partial/.keep": ""})
    options = {
        "Etc::sourcelist": "sources.list",
        "Etc::sourceparts": "none",
        "State::lists": "lists",
        "Cache": ".",
    }
    apt = [
        "apt-get",
        "-qq",
        "-oAPT::Sandbox::User=root",  # The user _apt can't write to this directory.
        *(f"-oDir::{key}={directory / name}" for key, name in options.items()),
    ]
    run(directory, *apt, "update")
    found = []
    for name in PACKAGES:
        command = [*apt, "source", "--download-only", name]
        if len(found) < ENOUGH and not subprocess.run(command, cwd=directory).returncode:
            found += directory.glob(f"{name}_*.dsc")
    assert len(found) == ENOUGH
    return found


def same_as_dpkg_source(dsc, directory):
    directory.mkdir()
    run(directory, "dpkg-source", "--no-check", "--extract", dsc, "theirs")
    run(directory, "dpkg-source", "--no-check", "--skip-patches", "--extract", dsc, "ours")
    original, theirs = contents(directory / "ours"), contents(directory / "theirs", ())
    statuses = patch_command(directory / "ours", "apply").statuses
    assert set(statuses.values()) == {"applied"}
    assert contents(directory / "ours", OURS) == theirs != original

    again = patch_command(directory / "theirs", "apply")
    assert again.statuses == dict.fromkeys(statuses, "already-applied")
    assert contents(directory / "theirs", ()) == theirs
    return original


def test_real_source_packages_are_patched_as_dpkg_source_does(real_packages, tmp_path):
    for dsc in real_packages:
        directory = tmp_path / dsc.stem
        original = same_as_dpkg_source(dsc, directory)
        patch_command(directory, "lint", "ours/debian/patches")
        patch_command(directory / "ours", "lint")
        patch_command(directory / "theirs", "unapply")
        assert contents(directory / "theirs") == original


def test_a_real_series_comes_back_from_git(real_packages, tmp_path):
    run(tmp_path, "dpkg-source", "--no-check", "--extract", real_packages[1], "tree")
    patch_command(tmp_path / "tree", "to-git", "../repository")
    assert contents(tmp_path / "repository") == contents(tmp_path / "tree")
    patch_command(tmp_path, "from-git", "repository", "--series=back/debian/patches")
    back, original = (contents(tmp_path / top / "debian/patches") for top in ("back", "tree"))
    assert "series" in back
    assert back.items() <= original.items()


def test_hard_cases_match_dpkg_source_and_quilt_can_pop_them(tmp_path):
    files = {
        "a": numbered(),
        "sub/emptied": "x\n",
        "tool": "#!\n",
        "old": numbered(9),
        "dos": "a\r\n",
    }
    tree = write(tmp_path / "demo-1", files)
    shutil.make_archive(tmp_path / "demo_1.orig", "gztar", tmp_path, "demo-1")
    work = shutil.copytree(tree, tmp_path / "work")
    commit(work)
    write(work, {"old": None, "dir/new": numbered(10), "born-empty": "", "dos": "b\r\n"})
    (work / "tool").chmod(0o755)
    commit(work)
    series = {
        "git.patch": run(work, "git", "format-patch", "--stdout", "-1"),
        "fixes/offset": diff("a", "x\n" + numbered(), "x\n" + numbered(line9="nine")).replace(
            "a/a", "a/a.orig"
        ),
        "empties": diff("sub/emptied", "x\n", "").replace("/dev/null", "b/sub/emptied"),
    }
    write_series(tree / "debian/patches", series)
    changelog = "demo (1-1) unstable; urgency=low\n\n  * A.\n\n"
    changelog += " -- A <a@example.org>  Fri, 25 Dec 2026 00:00:00 +0000\n"
    control = "Source: demo\nMaintainer: A <a@example.org>\n\nPackage: demo\nArchitecture: all\n"
    write(
        tree / "debian",
        {"changelog": changelog, "control": control, "source/format": "3.0 (quilt)\n"},
    )
    run(tmp_path, "dpkg-source", "--build", "demo-1")

    original = same_as_dpkg_source(tmp_path / "demo_1-1.dsc", tmp_path / "out")
    run(tmp_path / "out/ours", "quilt", "--quiltrc=-", "pop", "-f", "git.patch")
    statuses = patch_command(tmp_path / "out/ours", "apply").statuses
    assert list(statuses.values()) == ["already-applied", "applied", "applied"]
    run(tmp_path / "out/ours", "quilt", "--quiltrc=-", "pop", "-a", "-f")
    assert contents(tmp_path / "out/ours").items() >= original.items()
