"""The `host` level: installed in the SDK, every library loads, the tests without a GPU pass."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from hipship.base import progress
from hipship.base.errors import HipshipError, explaining_os_errors
from hipship.matrix.cell import BuildCell
from hipship.matrix.install import installed
from hipship.patches.apply import apply_patches
from hipship.sdk.sandbox import Mount, Sandbox

_SOURCE = "/source"
_LOAD = "import ctypes, os, sys; ctypes.CDLL(sys.argv[1], os.RTLD_NOW)"


@dataclass
class HostRun:
    """One format's artifacts in one SDK. No GPU takes part, so it serves every architecture."""

    descriptions: dict[str, str] = field(default_factory=dict)
    error: HipshipError | None = None


def run_on_host(cell: BuildCell, artifacts: Sequence[Path], archs: Sequence[str]) -> HostRun:
    cache, test, run = cell.toolbox.cache, cell.recipe.config.test, HostRun()
    try:
        with (
            explaining_os_errors(),
            cache.lock(f"test-{cell.key}", waiting_for=f"testing {cell.id}"),
            progress.step(f"test {cell.id}"),
            cache.scratch() as scratch,
            installed(cell, artifacts, cache.new_log(f"{cell.log_name}-test")) as view,
        ):
            _load_libraries(view, cell, artifacts)
            apply_patches(cell.patches, cell.source.copy_to(scratch / "source").folder)
            view = view.extended(Mount(scratch / "source", _SOURCE, writable=True))
            for arch in archs if test.describe else ():
                command = _shell(test.describe or "", {"source": _SOURCE, "arch": arch})
                lines = view.read(f"describing {arch}", command).strip().splitlines()
                run.descriptions[arch] = lines[-1].strip() if lines else ""
            if test.command:
                view.check("the tests", _shell(test.command, {"source": _SOURCE}))
    except HipshipError as error:
        run.error = error
    return run


def _load_libraries(view: Sandbox, cell: BuildCell, artifacts: Sequence[Path]) -> None:
    """Each in a process of its own, so that none can lend another a symbol."""
    from hipship.audit.artifacts import read_artifact  # Slow to import; a cached build needs none.

    binaries = [binary for artifact in artifacts for binary in read_artifact(artifact).binaries]
    loaded_by_another = {soname for binary in binaries for soname in binary.needs}
    for binary in binaries:
        if binary.is_library and PurePosixPath(binary.path).name not in loaded_by_another:
            path = cell.format.installed_path(cell.sdk, binary.path)
            view.check(f"loading {binary.path}", ["python3", "-c", _LOAD, path])


def _shell(template: str, values: Mapping[str, str]) -> list[str]:
    placeholder = re.compile(rf"(?<!\$)\{{({'|'.join(values)})\}}")
    return ["sh", "-c", placeholder.sub(lambda match: shlex.quote(values[match[1]]), template)]
