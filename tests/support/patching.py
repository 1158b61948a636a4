"""Builds source trees and patch series, and runs the patch commands, for tests."""

import difflib
import functools
import io
import os
import subprocess
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import typer

from hipship.cli import output
from hipship.cli.main import make_app
from hipship.util.errors import HipshipError, translate_os_errors
from support.command import Outcome

GIT_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_EDITOR": "true",
    **dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"), "Packager"),
    **dict.fromkeys(("GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"), "packager@example.org"),
}


class PatchOutcome(Outcome):
    @property
    def statuses(self):
        return {patch["name"]: patch["status"] for patch in self.json["patches"]}

    @property
    def findings(self):
        return self.json["findings"]

    @property
    def codes(self):
        return [(finding["severity"], finding["code"]) for finding in self.findings]


@functools.cache
def _command():
    """Build the command once: calling the app would build every parser again."""
    return typer.main.get_command(make_app("patch"))


def patch_command(directory, *arguments, expect=0, as_json=True):
    """Run `hipship patch` in this process, which is many times faster than a new one."""
    stdout, stderr, status = io.StringIO(), io.StringIO(), None
    flags = ["--json"] if as_json else []
    with chdir(directory), redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            with translate_os_errors():
                _command()(["patch", *map(str, arguments), *flags], prog_name="hipship")
        except SystemExit as end:
            status = end.code
        except HipshipError as error:
            output.print_error("error", error)
            status = error.exit_status
    assert expect in (None, status), stdout.getvalue() + stderr.getvalue()
    return PatchOutcome(status, stdout.getvalue(), stderr.getvalue())


def on_series(directory, command, *flags, series="series", **options):
    """Run a patch command on a series and on the tree called `tree`."""
    tree = [] if command == "from-git" else ["--tree=tree"]
    return patch_command(directory, command, f"--series={series}", *tree, *flags, **options)


def write(directory, files):
    """Write these files, or remove those whose contents are None."""
    Path(directory).mkdir(parents=True, exist_ok=True)
    for name, contents in files.items():
        file = Path(directory, name)
        file.parent.mkdir(parents=True, exist_ok=True)
        if contents is None:
            file.unlink()
        else:
            file.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return Path(directory)


def write_series(directory, patches):
    """Write patches and their series file, whose lines are the keys."""
    files = {line.split()[0]: contents for line, contents in patches.items()}
    return write(directory, files | {"series": "".join(f"{line}\n" for line in patches)})


def contents(directory, leave_out=(".pc", ".git")):
    """Return the mode and contents of every directory, file and link."""
    found = {}
    for path in Path(directory).rglob("*"):
        name = path.relative_to(directory)
        if not set(leave_out) & set(name.parts):
            data = os.readlink(path) if path.is_symlink() else path.is_dir() or path.read_bytes()
            found[str(name)] = (path.lstat().st_mode, data)
    return found


def diff(name, before, after, context=3):
    labels = (f"a/{name}" if before else "/dev/null", f"b/{name}" if after else "/dev/null")
    sides = (side.splitlines(keepends=True) for side in (before, after))
    return "".join(difflib.unified_diff(*sides, *labels, n=context))


def numbered(count=30, **changes):
    """Return lines that all differ. `line7="x"` replaces the seventh."""
    return "".join(changes.get(f"line{n}", f"line {n}") + "\n" for n in range(1, count + 1))


def run(directory, *command, env=None):
    environment = {**os.environ, **GIT_ENVIRONMENT, **(env or {})}
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def commit(directory, message="A change"):
    if not Path(directory, ".git").exists():
        run(directory, "git", "init", "--quiet")
    run(directory, "git", "add", "--all")
    run(directory, "git", "commit", "--quiet", "--message", message)
