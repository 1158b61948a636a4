"""The `local` provider: what is installed on this machine, used with no sandbox."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path

from hipship.config.sdks import SdkSpec
from hipship.rocm.installation import Installation
from hipship.runtime.host import Host
from hipship.sdk.base import Interpreter, Sdk, ask_python
from hipship.sdk.provider import Provider, SdkRequest
from hipship.sdk.providers.installations import choose_rocm, require_tools, variables_of
from hipship.sdk.providers.rocm_isolation import RocmIsolation, headers_of, packages_of
from hipship.util import process
from hipship.util.cache import Cache
from hipship.util.errors import NotOnMachineError
from hipship.util.files import digest_of
from hipship.util.settings import is_offline

# No lock pins a machine. These change when its tools and libraries do.
_DATABASES = ("/var/lib/dpkg/status", "/var/lib/rpm/rpmdb.sqlite", "/var/lib/pacman/local")
_PACKAGED = re.compile(r"/+|/usr/*|/usr/include.*")
_TOOLS = ("cc", "c++", "ld", "cmake", "ninja", "make")
_BUILD_VARIABLES = re.compile(
    r"CC|CXX|CUDAHOSTCXX|\w*FLAGS(_APPEND)?|CPATH|\w+_INCLUDE_PATH|LIBRARY_PATH|PKG_CONFIG_\w+"
    r"|CMAKE_(?!BUILD_PARALLEL)\w+|SKBUILD_\w+|DEB_\w+|LD_RUN_PATH|CCC_OVERRIDE_OPTIONS"
    # What find_package reads. Most other names in _DIR change with each login or job.
    r"|\w+_ROOT|(\w*[a-z]|HIP(?!SHIP)|ROC)\w*_DIR"
)
# These tell one login, terminal or cluster job from another, or are hipship's own settings.
_SESSION_VARIABLES = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|TMPDIR|(WAYLAND_)?DISPLAY|XAUTHORITY|WINDOW(ID)?|STY"
    r"|MAKELEVEL|(COLOR|I|WEZ)?TERM(CAP)?(_\w+)?|(GNOME|LC)_TERMINAL(_\w+)?"
    r"|(SSH|XDG|DBUS|TMUX|VSCODE|SLURM|PYTEST|HIPSHIP)(_\w+)?|\w+_VISIBLE_DEVICES"
)


def _database() -> list[str]:
    """The system's own: on Debian, a mere query of rpm's makes one."""
    return [each for each in _DATABASES if os.path.exists(each) and os.path.getsize(each)][:1]


@dataclass(frozen=True)
class LocalSdk(Sdk):
    """All is found when it is first needed: a cluster's job must find its own node's."""

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _isolation(self) -> RocmIsolation:
        root, place = Path("/"), "the usual places of this machine"
        try:
            return RocmIsolation(
                *choose_rocm(
                    self.name, self.request.spec, os.environ, root, place, self.request.builds
                )
            )
        except NotOnMachineError:
            if self.request.builds or self.request.spec.path or self.request.spec.rocm:
                raise
            return RocmIsolation(Installation(Path("/usr")), [])

    @property
    def installation(self) -> Installation:
        return self._isolation.own

    @cached_property
    def rocm(self) -> str:
        return super().rocm if self.request.builds else self.installation.version() or ""

    @property
    def origin(self) -> str:
        return str(self.prefix)

    @cached_property
    def _inherited(self) -> dict[str, str]:
        environ = self._isolation.cleaned(os.environ)
        if self.request.spec.python:
            python = Path(self.request.spec.python).expanduser()
            if not os.access(python, os.X_OK):
                raise NotOnMachineError(f"SDK {self.name}: there is no program {python}")
            environ["PATH"] = f"{python.parent}:{environ.get('PATH', os.defpath)}"
        return environ

    def _variables(self, inherited: Mapping[str, str]) -> dict[str, str]:
        if not self.installation.library_directories:
            return {}
        own = variables_of(self.installation, inherited, is_alone=not self._isolation.others)
        return own | self._isolation.compiler_variables(self.cache, inherited)

    @cached_property
    def runtime(self) -> Host:
        environ = self._inherited | self._variables(self._inherited)
        changed = {name: value for name, value in environ.items() if os.environ.get(name) != value}
        without = [name for name in os.environ if name not in environ]
        is_foreign = self._isolation.is_foreign_header if self._isolation.others else None
        return Host(changed, without, is_foreign)

    @property
    def definitions(self) -> dict[str, str]:
        return super().definitions | self._isolation.definitions

    def has(self, program: str) -> bool:
        return bool(self._which(program))

    def _which(self, program: str) -> str | None:
        return shutil.which(program, path=self.runtime.sdk_variables.get("PATH"))

    @cached_property
    def digest(self) -> str:
        named = (word for name in ("CC", "CXX") for word in self._inherited.get(name, "").split())
        files = [
            *map(str, self._own_files()),
            *_database(),
            *self._unpackaged_files(),
            *filter(None, map(self._which, (*_TOOLS, *named))),
        ]
        stats = {file: os.stat(file) for file in files if os.path.exists(file)}
        variables = self._inherited.items()
        return digest_of(
            {
                "files": {name: [stat.st_size, stat.st_mtime_ns] for name, stat in stats.items()},
                "definitions": self.definitions,
                "variables": {
                    key: text for key, text in variables if _BUILD_VARIABLES.fullmatch(key)
                },
                "python": self.python_id,
            }
        )

    @property
    def inherited(self) -> dict[str, str]:
        variables = self._inherited.items()
        return {name: text for name, text in variables if not _SESSION_VARIABLES.fullmatch(name)}

    def _unpackaged_files(self) -> Iterator[str]:
        """List the headers and libraries that a build finds, and no package database covers."""

        def entries(variables: str, flag: str = "") -> list[str]:
            paths = []
            for name, text in sorted(self._inherited.items()):
                if re.fullmatch(variables, name):
                    paths += text.split(":")
                elif flag and name.endswith("FLAGS"):
                    paths += re.findall(rf"(?<!\S)(?:{flag})\s*(\S+)", text)
            return [each for each in paths if os.path.isabs(each) and not _PACKAGED.fullmatch(each)]

        prefixes = ["/usr/local", *entries(r"CMAKE_PREFIX_PATH|\w+_ROOT")]
        includes = entries("CPATH|C(PLUS)?_INCLUDE_PATH", "-I|-isystem")
        seen: set[str] = set()
        for tree in (*includes, *(f"{prefix}/include" for prefix in prefixes)):
            for top, directories, names in os.walk(tree, followlinks=True):
                # Links may form a loop.
                directories[:] = [] if os.path.realpath(top) in seen else sorted(directories)
                seen.add(os.path.realpath(top))
                yield from (f"{top}/{name}" for name in names)
        libraries = (f"{prefix}/{lib}" for prefix in prefixes for lib in ("lib", "lib64"))
        for directory in (*entries("LIBRARY_PATH", "-L"), *libraries):
            yield from map(str, Path(directory).glob("lib*"))

    def _own_files(self) -> Sequence[str | Path]:
        """File by file, since a header that is patched in place leaves its folder's date alone."""
        own = self.installation
        trees = [*headers_of(own), *packages_of(own), Path(self.device_libraries)]
        return [
            *own.link_names().values(),
            *own.cmake_directories(),
            *own.matching("include", "conda-meta", "bin/hipcc*"),
            self.clang,
            *trees,
            *(f"{top}/{n}" for tree in trees for top, _, names in os.walk(tree) for n in names),
        ]

    @cached_property
    def _python(self) -> Interpreter:
        return ask_python(self.runtime, self.name)

    @property
    def python_version(self) -> str:
        return self._python.version

    @property
    def python_id(self) -> str:
        """With its packages, since only what it lacks is added."""
        return digest_of([self._python.build, self._python.packages])

    def pip_download(
        self, directory: Path, arguments: Sequence[str], env: Mapping[str, str]
    ) -> process.CommandResult:
        """Only what this Python lacks, so that its own PyTorch and tools stay in use."""
        own = {"PIP_BREAK_SYSTEM_PACKAGES": "1", **({"PIP_NO_INDEX": "1"} if is_offline() else {})}
        machine, pip = self.runtime.extended(env={**env, **own}), ("python3", "-m", "pip")
        if "--require-hashes" not in arguments:
            trial = machine.capture([*pip, "install", "--dry-run", "-q", "--report=-", *arguments])
            lacking = json.loads(trial.stdout)["install"] if trial.ok else []
            if not lacking:
                return trial
            arguments = ["--no-deps", *(each["download_info"]["url"] for each in lacking)]
        return machine.capture([*pip, "download", "--dest", directory, *arguments])


class LocalProvider(Provider):
    is_sandboxed = False

    def find(self, cache: Cache, request: SdkRequest) -> LocalSdk:
        return self.install(cache, request)

    def install(self, cache: Cache, request: SdkRequest) -> LocalSdk:
        """Return this machine's ROCm. Nothing is installed."""
        sdk = LocalSdk(cache, request)
        if request.builds:
            require_tools(request.name, sdk.has, "Install that, and run again.")
        return sdk

    def describe_missing(self, spec: SdkSpec) -> tuple[str, str]:
        return "this machine", "no ROCm that can build: see `hipship sdk detect`"
