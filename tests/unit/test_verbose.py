"""--verbose prints the programs that hipship runs, and their output, to standard error."""

import hashlib
import os
import pty
import re
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest
import typer

from hipship.cli.main import make_app
from support.checkouts import put
from support.command import HIPSHIP, replace_in, wait_until


@pytest.fixture
def before_tar(recipe_file, tmp_path, monkeypatch):
    """Make the recipe's source an archive, and return a function that adds shell code to `tar`."""
    shutil.make_archive(tmp_path / "release", "tar", tmp_path / "source")
    sha256 = hashlib.sha256((tmp_path / "release.tar").read_bytes()).hexdigest()
    source = f'{{ url = "release.tar", sha256 = "{sha256}" }}'
    replace_in(recipe_file, '"source"', f'{source}\npatches = "patches"')
    put(tmp_path, {"patches/series": ""})

    def install(code):
        put(tmp_path, {"bin/tar": f'#!/bin/sh\n{code}\nexec {shutil.which("tar")} "$@"\n'})
        (tmp_path / "bin/tar").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")

    return install


def output_of_tar(stderr):
    return re.findall(r"(?m)^\[fetch the source #\d+\] (.*)", stderr)


def test_every_command_and_sub_command_has_the_flag_once():
    commands = [typer.main.get_command(make_app())]
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        shown = [option.opts for option in command.params if not option.hidden]
        assert shown.count(["--verbose"]) == 1, command.name
    assert {"build", "install", "apply"} <= {command.name for command in commands}


def test_commands_and_their_output_go_to_standard_error_only_with_the_flag(hipship, before_tar):
    before_tar("echo said; printf warned >&2")
    verbose = hipship("--verbose", "patch", "check", "--json")
    command, *output = output_of_tar(verbose.stderr)
    assert command.startswith("$ tar --extract ")
    assert output == ["said", "warned"]
    shutil.rmtree(hipship.cache)
    quiet = hipship("patch", "check", "--json")
    assert quiet.json == verbose.json
    assert "said" not in quiet.stderr


def test_a_line_appears_before_its_command_ends(hipship, before_tar, tmp_path):
    # The command fails unless the test answers its line within a minute.
    wait = f"until test -e '{tmp_path}/seen'; do sleep 0.05; done"
    before_tar(f'echo waiting; timeout 60 sh -c "{wait}" || exit 1')
    with hipship.start("patch", "check", "--verbose") as child:
        for line in child.stderr:
            if line.endswith("] waiting\n"):
                (tmp_path / "seen").touch()
    assert child.returncode == 0


def test_secrets_are_masked_in_commands_output_and_errors(hipship, before_tar):
    before_tar(
        "printf 'https://me:hun'; sleep 0.3; echo ter2@host.invalid/a?k=hunter2\n"
        'echo "error: $MY_TOKEN" >&2; exit 4'
    )
    secret = "hunter2's token"
    # The cache's path is in tar's command line.
    env = {"MY_TOKEN": secret, "HIPSHIP_CACHE": str(hipship.cache / secret)}
    stderr = hipship("patch", "check", "--verbose", env=env, expect=2).stderr
    command, *output = output_of_tar(stderr)
    assert "/***/tmp/" in command
    assert output == ["https://***@host.invalid/a?***", "error: ***", "(exit status 4)"]
    assert "hunter2" not in stderr


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("head -c 5000000 /dev/zero", ["(binary output is not shown)"]),
        ("seq 100000", [*map(str, range(1, 51)), "(more is not shown)"]),
        ("head -c 5000000 /dev/zero | tr -c x x", ["x" * 2000 + " ..."]),
    ],
    ids=["binary", "many lines", "one long line"],
)
def test_captured_output_does_not_flood_the_terminal(hipship, before_tar, code, expected):
    before_tar(code)
    assert output_of_tar(hipship("patch", "check", "--verbose").stderr)[1:] == expected


def test_lines_stay_whole_above_the_live_display(hipship, before_tar):
    line = "[red] :smile:" + " long" * 40
    before_tar(f"echo '{line}'")
    terminal, device = pty.openpty()
    env = {**os.environ, "HIPSHIP_CACHE": str(hipship.cache), "TERM": "xterm", "COLUMNS": "80"}
    command = [*HIPSHIP, "patch", "check", "--verbose"]
    screen = b""
    with subprocess.Popen(command, cwd=hipship.cwd, env=env, stderr=device) as child:
        os.close(device)
        with suppress(OSError):  # Reading fails once the other end has closed.
            while data := os.read(terminal, 1 << 16):
                screen += data
    os.close(terminal)
    assert child.returncode == 0
    # The display's own line is erased first.
    assert re.search(rf"\x1b\[2K\[fetch the source #\d+\] {re.escape(line)}\r\n", screen.decode())


LOGGED_STEP = """
import logging, pathlib, sys
from hipship.util import process
logging.basicConfig(level=logging.DEBUG, format="%(message)s")
command = ["sh", "-c", sys.argv[1]]
print(process.run(command, log=pathlib.Path("step.log"), timeout=float(sys.argv[2])).timed_out)
"""


def start_logged_step(directory, script, timeout):
    command = [sys.executable, "-c", LOGGED_STEP, script, str(timeout)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=directory, text=True, **pipes)


def test_the_time_limit_holds_while_nobody_reads_the_output(tmp_path):
    script = "trap 'touch stopped; exit 1' TERM; seq 30000; sleep 99 & wait"
    with start_logged_step(tmp_path, script, 1) as child:
        try:
            wait_until((tmp_path / "stopped").exists, seconds=30)
        finally:
            stdout, stderr = child.communicate()
    assert stdout == "True\n"
    assert "] 30000\n" in stderr


def test_a_display_that_falls_far_behind_skips_to_the_end_of_the_log(tmp_path):
    script = "seq -f %01000g 8000; echo last; touch done"
    with start_logged_step(tmp_path, script, 600) as child:
        wait_until((tmp_path / "done").exists)
        stdout, stderr = child.communicate()
    shown = [line.partition("] ")[2] for line in stderr.splitlines()[1:]]
    assert (stdout, shown[-1]) == ("False\n", "last")
    cut = {line for line in shown[:-1] if len(line) != 1000}
    assert cut == {"(some output is not shown, and is in the log)"}
    assert len((tmp_path / "step.log").read_text().splitlines()) == 8001
