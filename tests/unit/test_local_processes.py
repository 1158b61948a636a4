"""A build step with no sandbox leaves no process behind."""

import subprocess
import sys

from support.command import processes_naming, wait_until
from support.prebuilt import start_daemon

STEP = """
import pathlib, sys
from hipship.runtime.host import Host
Host(cwd=str(pathlib.Path.cwd())).run(["sh", "-c", sys.argv[1]])
"""


def test_the_processes_of_a_local_build_end_when_hipship_is_killed(tmp_path):
    mark = f"sleeper in {tmp_path}"
    script = f"{start_daemon(mark)}; sleep 999"
    with subprocess.Popen([sys.executable, "-c", STEP, script], cwd=tmp_path) as child:
        wait_until((tmp_path / "started").exists, child)
        child.kill()
    wait_until(lambda: not processes_naming(mark), seconds=10)
