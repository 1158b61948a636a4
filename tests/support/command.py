"""Runs hipship as a user does."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
HIPSHIP = [sys.executable, "-m", "hipship"]

# Whatever this machine has, a test gets a GPU or an emulator only by asking for one.
ON_THE_HOST = {"HIPSHIP_EMULATORS": "", "ROCR_VISIBLE_DEVICES": "", "CUDA_VISIBLE_DEVICES": ""}


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def cells(self):
        return {cell["id"]: cell for cell in self.json["cells"]}


@dataclass
class Hipship:
    cache: Path
    cwd: Path

    def start(self, *arguments, env=None, prefix=()):
        return subprocess.Popen(
            [*prefix, *HIPSHIP, *map(str, arguments)],
            cwd=self.cwd,
            env={**os.environ, **ON_THE_HOST, "HIPSHIP_CACHE": str(self.cache), **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __call__(self, *arguments, expect=0, **options):
        return finish(self.start(*arguments, **options), expect)


def finish(child, expect=0):
    stdout, stderr = child.communicate()
    assert "Traceback" not in stderr, stderr
    assert child.returncode == expect, f"{stdout[-500:]}\n{stderr}"
    return Outcome(child.returncode, stdout, stderr)


def wait_until(condition, child=None, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert child is None or child.poll() is None, child.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.05)


def processes_naming(text):
    """The command lines on this machine that contain `text`."""
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            line = file.read_bytes().decode(errors="replace")
        except OSError:
            continue
        if str(text) in line:
            found.append(line)
    return found


def replace_in(file, old, new):
    text = file.read_text()
    assert old in text, f"{old!r} is no longer in {file}"
    file.write_text(text.replace(old, new))
