"""Artifacts, installed once, and a fresh view of them for each run of the tests."""

import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from hipship.build.install import installed
from hipship.config.loader import Recipe
from hipship.patches.apply import apply_patches
from hipship.runtime.base import Mount, Runtime
from hipship.sdk.base import Sdk
from hipship.testing.artifact_sets import ArtifactSet
from hipship.testing.devices import NO_GPU, Device
from hipship.util.cache import Cache
from hipship.util.errors import StepFailedError, failure
from hipship.util.source_tree import Tree

JUNIT = "junit.xml"
_SOURCE, _EXCHANGE = "/source", "/run/hipship"
# An extension of PyTorch's finds libtorch and libc10 in the process, and nowhere else.
_LOAD = """import ctypes, os, re, sys
try:
    ctypes.CDLL(sys.argv[1], os.RTLD_NOW)
except OSError as error:
    if not re.match("lib(torch|c10)", str(error)):
        raise
    import torch
    ctypes.CDLL(sys.argv[1], os.RTLD_NOW)
"""


@dataclass(frozen=True)
class TestSdk:
    """Where tests run. `sdk` is None if it can't be had."""

    name: str
    sdk: Sdk | None = None


@dataclass(frozen=True)
class TestEnvironment:
    shell: Runtime
    wrapper: Sequence[str]
    source: str
    # A folder that hipship and the commands both see, and the commands' name for it.
    exchange: Path
    exchange_inside: str

    def inside(self, name: str) -> str:
        return f"{self.exchange_inside}/{name}"


@dataclass(frozen=True)
class InstalledSet:
    cache: Cache
    shell: Runtime
    source: Path

    @contextmanager
    def view(
        self, device: Device, variables: Mapping[str, str], log: Path
    ) -> Iterator[TestEnvironment]:
        env = {**variables, **device.env}
        with self.cache.scratch() as scratch:
            source = shutil.copytree(self.source, scratch / "source", symlinks=True)
            (scratch / "exchange").mkdir()
            with replace(self.shell, log=log).layer(self.cache) as runtime:
                mount = partial(runtime.mount, writable=True, is_quoted=True)
                tree, exchange = mount(source, _SOURCE), mount(scratch / "exchange", _EXCHANGE)
                env |= _reporting_to(
                    exchange.inside, runtime.sdk_variables.get("PYTEST_ADDOPTS", "")
                )
                # A sandbox sees only the GPUs whose device nodes are mounted.
                if not runtime.is_sandbox:
                    env |= device.hiding
                runtime = runtime.extended(*_mounts_of(device), tree, exchange, env=env)
                yield TestEnvironment(
                    runtime, device.wrapper, tree.inside, exchange.host, exchange.inside
                )


def _reporting_to(exchange: str, own_options: str = "") -> dict[str, str]:
    """pytest can be told to print no closing line, so it also counts its tests in a file."""
    return {"PYTEST_ADDOPTS": f"--junitxml={shlex.quote(f'{exchange}/{JUNIT}')} {own_options}"}


def _mounts_of(device: Device) -> Iterator[Mount]:
    if device.nodes:
        yield Mount(Path("/sys"), "/sys")
    yield from (Mount(node, str(node), is_device=True) for node in device.nodes)
    yield from (Mount(file, str(file)) for file in device.files)


@contextmanager
def install(
    cache: Cache,
    recipe: Recipe,
    source: Tree,
    subject: ArtifactSet,
    runtime: TestSdk,
    log: Path,
    seconds: int,
) -> Iterator[InstalledSet]:
    """Raises unless the artifacts install, and each of their libraries loads in that time."""
    with cache.scratch() as scratch:
        patched = source.copy_to(scratch / "source").directory
        apply_patches(subject.patches, patched)
        sdk = runtime.sdk
        assert sdk
        facts = subject.facts(sdk)
        if not facts.rocm and (spec := recipe.sdks.get(subject.sdk)):
            facts = replace(facts, sdk=subject.sdk, rocm=spec.rocm)
        with installed(sdk, recipe, facts, subject.files, log) as result:
            sandbox = result.runtime.extended(env=subject.variant.environment)
            hidden = sandbox.extended(env=NO_GPU.hiding)
            _load_libraries(hidden, seconds, subject, result.locate)
            yield InstalledSet(cache, sandbox, patched)


def _load_libraries(
    shell: Runtime, seconds: int, subject: ArtifactSet, path_of: Callable[[str], str]
) -> None:
    """Each in a process of its own, so that none can lend another a symbol."""
    for library in subject.libraries:
        result = shell.run(["python3", "-c", _LOAD, path_of(library)], seconds)
        if result.timed_out:
            raise StepFailedError(f"loading {library} hung", log=shell.log)
        if not result.ok:
            raise failure(f"loading {library}", result.output, shell.log)
