"""The `local` provider: what is installed on this machine, used with no sandbox."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path

from hipship.rocm.installation import Installation
from hipship.runtime.host import Host
from hipship.sdk.base import Sdk
from hipship.sdk.lock import SdkLock
from hipship.sdk.provider import Provider, SdkRequest
from hipship.sdk.providers import rocm_selection, tarball
from hipship.sdk.providers.rocm_selection import RocmIsolation, files_in, headers_of, packages_of
from hipship.util import process
from hipship.util.cache import Cache
from hipship.util.errors import NotOnMachineError
from hipship.util.files import digest_of
from hipship.util.settings import is_offline

# No lock pins a machine, so its digest comes from these files, programs and variables.
_DATABASES = ("/var/lib/dpkg/status", "/var/lib/rpm/rpmdb.sqlite", "/var/lib/pacman/local")
_PACKAGED = re.compile(r"/+|/usr/*|/usr/include.*")
_TOOLS = ("cc", "c++", "ld", "cmake", "ninja", "make")
_BUILD_VARIABLES = re.compile(
    r"CC|CXX|CUDAHOSTCXX|\w*FLAGS(_APPEND)?|CPATH|\w+_INCLUDE_PATH|LIBRARY_PATH|PKG_CONFIG_\w+"
    r"|CMAKE_(?!BUILD_PARALLEL)\w+|SKBUILD_\w+|DEB_\w+|LD_RUN_PATH|CCC_OVERRIDE_OPTIONS"
    # What find_package reads. Most other names in _DIR change with each login or job.
    r"|\w+_ROOT|(\w*[a-z]|HIP(?!SHIP)|ROC)\w*_DIR"
)
# These differ between logins, terminals and cluster jobs, or are hipship's own settings.
_SESSION_VARIABLES = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|TMPDIR|(WAYLAND_)?DISPLAY|XAUTHORITY|WINDOW(ID)?|STY"
    r"|MAKELEVEL|(COLOR|I|WEZ)?TERM(CAP)?(_\w+)?|(GNOME|LC)_TERMINAL(_\w+)?"
    r"|(SSH|XDG|DBUS|TMUX|VSCODE|SLURM|PYTEST|HIPSHIP)(_\w+)?|\w+_VISIBLE_DEVICES"
)


@dataclass(frozen=True)
class LocalSdk(Sdk):
    """An SDK that is a ROCm already installed on this machine, used with no sandbox.

    Everything is detected on first use and is not pickled, so a cluster job finds its node's ROCm.
    """

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _isolation(self) -> RocmIsolation:
        spec, builds = self.request.spec, self.request.builds
        root, place = Path("/"), "the usual places of this machine"
        if os.path.isfile(spec.path):
            prefix = tarball.unpacked(self.cache, Path(spec.path))
            spec = spec.model_copy(update={"path": str(prefix)})
        try:
            found = rocm_selection.choose_rocm(
                self.name, spec, os.environ, root, place, builds, self.request.spec.path
            )
        except NotOnMachineError:
            if builds or spec.path or spec.rocm:
                raise
            found = Installation(Path("/usr")), []
        return RocmIsolation(*found)

    @property
    def installation(self) -> Installation:
        return self._isolation.own

    @cached_property
    def rocm(self) -> str:
        return super().rocm if self.request.builds else self.installation.version() or ""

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
        is_alone = not self._isolation.others
        own = rocm_selection.rocm_variables(self.installation, inherited, is_alone=is_alone)
        return own | self._isolation.compiler_variables(self.cache, inherited)

    @cached_property
    def runtime(self) -> Host:
        environ = self._inherited | self._variables(self._inherited)
        changed = {name: value for name, value in environ.items() if os.environ.get(name) != value}
        removed = [name for name in os.environ if name not in environ]
        is_foreign = self._isolation.is_foreign_header if self._isolation.others else None
        return Host(changed, removed, is_foreign)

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
            *_package_database(),
            *_unpackaged_files(self._inherited),
            *filter(None, map(self._which, (*_TOOLS, *named))),
        ]
        stats = {file: os.stat(file) for file in files if os.path.exists(file)}
        names = filter(_BUILD_VARIABLES.fullmatch, self._inherited)
        inputs = {
            "files": {name: [stat.st_size, stat.st_mtime_ns] for name, stat in stats.items()},
            "definitions": self.definitions,
            "variables": {name: self._inherited[name] for name in names},
            "python": self.python_id,
        }
        return digest_of(inputs)

    @property
    def inherited(self) -> dict[str, str]:
        variables = self._inherited.items()
        return {name: text for name, text in variables if not _SESSION_VARIABLES.fullmatch(name)}

    def _own_files(self) -> Sequence[str | Path]:
        """List ROCm's files for `digest`, singly: an edit leaves the directory's mtime as is."""
        own = self.installation
        trees = [*headers_of(own), *packages_of(own), Path(self.device_libraries)]
        return [
            *own.link_names().values(),
            *own.cmake_directories(),
            *own.matching("include", "conda-meta", "bin/hipcc*"),
            self.clang,
            *trees,
            *(path for tree in trees for path in files_in(tree)),
        ]

    @property
    def python_id(self) -> str:
        """A hash of this Python and its installed packages, which decide what is downloaded."""
        return digest_of([self.python.build, self.python.packages])

    def pip_download(
        self, directory: Path, arguments: Sequence[str], env: Mapping[str, str]
    ) -> process.CommandResult:
        """Download only what this Python lacks, so that its own PyTorch and tools stay in use."""
        env = {**env, "PIP_BREAK_SYSTEM_PACKAGES": "1"}
        if is_offline():
            env["PIP_NO_INDEX"] = "1"
        host, pip = self.runtime.extended(env=env), ("python3", "-m", "pip")
        if "--require-hashes" not in arguments:
            dry_run = host.capture([*pip, "install", "--dry-run", "-q", "--report=-", *arguments])
            missing = json.loads(dry_run.stdout)["install"] if dry_run.ok else []
            if not missing:
                return dry_run
            arguments = ["--no-deps", *(package["download_info"]["url"] for package in missing)]
        return host.capture([*pip, "download", "--dest", directory, *arguments])


class LocalProvider(Provider):
    is_sandboxed = False

    def find(self, cache: Cache, request: SdkRequest) -> LocalSdk | None:
        path = Path(request.spec.path)
        if path.is_file() and not tarball.is_unpacked(cache, path):
            return None
        return self.install(cache, request)

    def install(self, cache: Cache, request: SdkRequest) -> LocalSdk:
        """Return this machine's ROCm. Nothing is installed, but a tarball is unpacked."""
        sdk = LocalSdk(cache, request)
        if request.builds:
            rocm_selection.require_tools(request.name, sdk.has, "Install that, and run again.")
        return sdk

    def lock(self, sdk: Sdk, *, pin_packages: bool) -> SdkLock:
        return SdkLock(root=None)


def _package_database() -> list[str]:
    """Return the first found of dpkg's, rpm's and pacman's databases: a query creates rpm's."""
    return [path for path in _DATABASES if os.path.exists(path) and os.path.getsize(path)][:1]


def _unpackaged_files(environ: Mapping[str, str]) -> Iterator[str]:
    """Yield the headers and libraries on search paths outside the distro's, as in /usr/local."""

    def searched(variables: str, flag: str = "") -> list[str]:
        paths = []
        for name, text in sorted(environ.items()):
            if re.fullmatch(variables, name):
                paths += text.split(":")
            elif flag and name.endswith("FLAGS"):
                paths += re.findall(rf"(?<!\S)(?:{flag})\s*(\S+)", text)
        return [path for path in paths if os.path.isabs(path) and not _PACKAGED.fullmatch(path)]

    prefixes = ["/usr/local", *searched(r"CMAKE_PREFIX_PATH|\w+_ROOT")]
    includes = searched("CPATH|C(PLUS)?_INCLUDE_PATH", "-I|-isystem")
    seen: set[str] = set()
    for tree in (*includes, *(f"{prefix}/include" for prefix in prefixes)):
        for top, directories, names in os.walk(tree, followlinks=True):
            # Links may form a loop.
            directories[:] = [] if os.path.realpath(top) in seen else sorted(directories)
            seen.add(os.path.realpath(top))
            yield from (f"{top}/{name}" for name in names)
    libraries = (f"{prefix}/{lib}" for prefix in prefixes for lib in ("lib", "lib64"))
    for directory in (*searched("LIBRARY_PATH", "-L"), *libraries):
        yield from map(str, Path(directory).glob("lib*"))
