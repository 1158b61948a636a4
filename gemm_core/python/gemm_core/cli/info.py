"""`gemm-core info`: probes each back end in a child process, and prints what was found."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from gemm_core import BackendError, Explanation, Info
from gemm_core._constants import BACKEND_MEMORIES
from gemm_core._errors import InputError
from gemm_core.cli import allowed_backends


def _run_child(backend: str, timeout: float, *arguments: str) -> tuple[list[Any], str]:
    """Probe a back end in a child process. Return its JSON lines, and a message on its exit."""
    command = [sys.executable, "-P", "-m", "gemm_core._probe_child", *arguments]
    environment = dict(os.environ, GEMM_CORE_BACKENDS=backend, PYTHONPATH=os.pathsep.join(sys.path))
    # Not pipes: those would stay open as long as any process that the child started.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        child = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=errors
        )
        try:
            status = child.wait(timeout)
            ending = f"the probe exited with status {status}"
            if status < 0:
                ending = f"the probe was killed by signal {-status} ({signal.strsignal(-status)})"
        except subprocess.TimeoutExpired:
            ending = f"the probe gave no answer in {timeout:g} s"
        finally:
            child.kill()
            with suppress(subprocess.TimeoutExpired):  # stuck in a driver, it may never end
                child.wait(1)
        output.seek(0)
        errors.seek(0)
        reports = []
        for line in output:
            with suppress(ValueError):  # such as what a sitecustomize module printed
                reports.append(json.loads(line))
        last_line = errors.read().decode(errors="replace").strip().splitlines()[-1:]
    return reports, ": ".join([ending, *last_line])


def _list_backends(timeout: float, *arguments: str) -> Any:
    """List the back ends in a child process that loads none of them, and return its JSON."""
    reports, ending = _run_child("none", max(timeout, 60), *arguments)
    if not reports:
        raise BackendError(ending)
    return reports[0]


def _probe_info(timeout: float) -> Info:
    """Return `gemm_core.info()`, but load and test each back end in its own process."""
    allowed = allowed_backends()
    info: Info = _list_backends(timeout)
    built = [row for row in info["backends"] if row["path"] and row["name"] in allowed]
    with ThreadPoolExecutor(len(BACKEND_MEMORIES)) as pool:
        outcomes = list(pool.map(lambda row: _run_child(row["name"], timeout), built))
    for row, (reports, ending) in zip(built, outcomes, strict=True):
        if reports:
            row.update(next(new for new in reports[0]["backends"] if new["name"] == row["name"]))
            info["devices"] += [new for new in reports[0]["devices"] if new not in info["devices"]]
        failure = reports[1] if len(reports) > 1 else ending
        if failure:
            row["available"], row["reason"] = False, failure
    return info


def _probe_arch(arch: str, timeout: float) -> Explanation:
    """Return `gemm_core.explain_arch(arch)`, but ask each back end in its own process."""
    allowed = allowed_backends()
    listing = _list_backends(timeout, arch)
    if "error" in listing:
        raise InputError(listing["error"])
    skipped: dict[str, str] = {}
    for name in listing["skipped"]:  # all of them, in the planner's order
        reports, ending = _run_child(name if name in allowed else "none", timeout, arch)
        if reports and reports[0]["backend"] == name:
            return Explanation(name, skipped)
        skipped[name] = reports[0]["skipped"][name] if reports else ending
    return Explanation(None, skipped)


def _describe(info: Info) -> Iterator[str]:
    yield f"gemm-core {info['version']}"
    yield "back ends:"
    for backend in info["backends"]:
        state = backend["reason"]
        if backend["available"]:
            state = "available"
        elif backend["loaded"]:
            state = f"loaded, but {state}"
        yield f"  {backend['name']:<10} {state}"
    yield "runtimes:" if info["runtimes"] else "runtimes: none found"
    for runtime in info["runtimes"]:
        details = f"release {runtime['release'] or 'unknown'}, from: {runtime['origin']}"
        yield f"  {runtime['memory']:<10} {runtime['path']} ({details})"
    yield "devices:"
    for device in info["devices"]:
        label = f"{device['memory']}:{device['index']}"
        yield f"  {label:<10} {device['name']} ({device['arch']})"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--json", action="store_true", help="print one JSON object")
    add("--brief", action="store_true", help="print only the back end that would serve --arch")
    add("--arch", help="an AMD target such as gfx942; no GPU is needed")
    add("--timeout", type=float, default=60, help="seconds for each back end (default: 60)")


def run(arguments: argparse.Namespace) -> int:
    if arguments.brief != (arguments.arch is not None):
        raise InputError("--brief and --arch must be given together")
    if not 0 < arguments.timeout < 1e6:
        raise InputError("--timeout must be a positive number of seconds, below a million")
    if arguments.brief:
        explanation = _probe_arch(arguments.arch, arguments.timeout)
        print(json.dumps(asdict(explanation)) if arguments.json else explanation)
    else:
        info = _probe_info(arguments.timeout)
        print(json.dumps(info, indent=2) if arguments.json else "\n".join(_describe(info)))
    return 0
