"""Runs a command of hipship in this process, which takes milliseconds."""

import io
import os
from contextlib import chdir, redirect_stderr, redirect_stdout
from unittest import mock

import pytest

from hipship.cli import main
from hipship.util import progress
from support.command import ON_THE_HOST, Hipship, Outcome


class _Capture(io.StringIO):
    encoding = "utf-8"


class InProcess(Hipship):
    """Takes the same arguments as `Hipship`. What hipship reads once per process stays as read."""

    def __call__(self, *arguments, expect=0, env=None):
        stdout, stderr = _Capture(), _Capture()
        variables = {**ON_THE_HOST, "HIPSHIP_CACHE": str(self.cache), **(env or {})}
        with (
            chdir(self.cwd),
            mock.patch.dict(os.environ, variables),
            redirect_stdout(stdout),
            redirect_stderr(stderr),
            pytest.raises(SystemExit) as ended,
        ):
            main.run(list(map(str, arguments)))
        progress.listen(progress.Listener())
        outcome = Outcome(ended.value.code, stdout.getvalue(), stderr.getvalue())
        assert expect in (None, outcome.status), f"{outcome.stdout[-500:]}\n{outcome.stderr}"
        return outcome


def by_code(findings):
    found = {}
    for each in findings:
        found.setdefault(f"{each['severity']} {each['code']}", []).append(each["message"])
    return {code: "; ".join(messages) for code, messages in found.items()}
