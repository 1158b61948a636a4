"""With no ci.hipship, a pipeline installs the commit that the running hipship came from."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.command import REPOSITORY, Hipship
from support.serving import serving

RECIPE = '[package]\nname = "demo"\n[matrix]\narchs = "gfx90a"\n'
PUBLIC = "https://example.org/team/hipship.git"
PUSHED = "refs/remotes/origin/main"


def git(directory, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=directory, text=True).strip()


def publish(directory):
    """Make a directory look like a clone whose one commit is pushed."""
    git(directory, "init")
    git(directory, "add", ".")
    git(directory, "commit", "--message", "Start")
    git(directory, "remote", "add", "origin", PUBLIC)
    git(directory, "update-ref", PUSHED, "HEAD")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    directory = tmp_path_factory.mktemp("origin") / "my hipship"
    shutil.copytree(REPOSITORY / "buildtools", directory / "buildtools")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(REPOSITORY / name, directory)
    publish(directory)
    git(directory, "tag", "start")
    return directory


@pytest.fixture
def checkout(clone):
    git(clone, "reset", "--hard", "start")
    git(clone, "remote", "set-url", "origin", PUBLIC)
    git(clone, "update-ref", PUSHED, "HEAD")
    return clone


@pytest.fixture
def project(tmp_path):
    directory = tmp_path / "project"
    directory.mkdir()
    (directory / "hipship.toml").write_text(RECIPE)
    (directory / ".gitignore").write_text(".venv\n")
    publish(directory)
    return Hipship(tmp_path / "cache", directory)


def generate(project, packages, *flags, expect=0):
    """Run `hipship ci gitlab` with the hipship that is in the directory `packages`."""
    env = {"PYTHONPATH": str(packages), "PYTHONDONTWRITEBYTECODE": ""}
    return project("ci", "gitlab", *flags, env=env, expect=expect)


def requirement(project, packages):
    generate(project, packages)
    text = (project.cwd / ".gitlab-ci.yml").read_text()
    assert "SECRET" not in text
    (found,) = set(re.findall(r"install --quiet '?([^'\n]+)", text))
    return found


def refusal(project, packages):
    message = " ".join(generate(project, packages, expect=2).stderr.split())
    assert "ci.hipship is required" in message
    assert not (project.cwd / ".gitlab-ci.yml").exists()
    return message


def pip_install(what, target):
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*command, "--target", target, what], check=True)
    return Path(target)


@pytest.mark.parametrize(
    ("remote", "url"),
    [
        ("https://kim:SECRET@example.org:8443/h.git?t=SECRET", "https://example.org:8443/h.git"),
        ("git@github.com:team/hipship.git", "https://github.com/team/hipship.git"),
        ("git@example.org:team/hipship.git", "ssh://git@example.org/team/hipship.git"),
        ("ssh://git@example.org:2222/hipship.git", "ssh://git@example.org:2222/hipship.git"),
    ],
)
def test_a_checkout_gives_its_remote_without_credentials(project, checkout, remote, url):
    git(checkout, "remote", "set-url", "origin", remote)
    commit = git(checkout, "rev-parse", "HEAD")
    assert requirement(project, checkout / "buildtools") == f"git+{url}@{commit}"


@pytest.mark.parametrize("remote", ["/srv/h.git", "file:///srv/h.git", "kim@example.org:h.git"])
def test_a_remote_that_a_runner_cant_fetch_is_refused(project, checkout, remote):
    git(checkout, "remote", "set-url", "origin", remote)
    assert "that a runner can fetch" in refusal(project, checkout / "buildtools")


def test_changes_that_are_not_committed_and_pushed_are_refused(project, checkout):
    with (checkout / "buildtools/hipship/__init__.py").open("a") as stream:
        stream.write("# Changed.\n")
    assert "not committed" in refusal(project, checkout / "buildtools")
    git(checkout, "commit", "--all", "--message", "Change")
    assert "on a branch" in refusal(project, checkout / "buildtools")


def test_a_copy_in_another_projects_checkout_counts_only_once_that_tracks_it(project, checkout):
    copy = shutil.copytree(checkout / "buildtools", project.cwd / "tools/buildtools")
    assert "git finds no commit" in refusal(project, copy)
    git(project.cwd, "add", ".")
    git(project.cwd, "commit", "--message", "Add hipship")
    git(project.cwd, "update-ref", PUSHED, "HEAD")
    commit = git(project.cwd, "rev-parse", "HEAD")
    assert requirement(project, copy) == f"git+{PUBLIC}@{commit}#subdirectory=tools"


def test_the_hipship_that_a_pipeline_installs_writes_the_same_file(project, checkout, tmp_path):
    # In the project's checkout, which has a remote and a commit of its own.
    users = pip_install(checkout, project.cwd / ".venv")
    git(checkout, "update-server-info")
    with serving(checkout) as url:
        git(checkout, "remote", "set-url", "origin", f"{url}/.git")
        pinned = requirement(project, users)
        assert pinned == f"git+{url}/.git@{git(checkout, 'rev-parse', 'HEAD')}"
        runners = pip_install(pinned, tmp_path / "runner")
    generate(project, runners, "--check")

    (project.cwd / ".gitlab-ci.yml").unlink()
    (checkout / "buildtools/hipship/__init__.py").write_text("")
    assert "has changed since this hipship was installed" in refusal(project, users)
    # As after an install by name.
    next(users.glob("*.dist-info/direct_url.json")).unlink()
    assert "was not installed from git" in refusal(project, users)
