"""The `debian` provider: an SDK is a Debian root in the cache, made from locked packages."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

from hipship.rocm.installation import MULTIARCH, Installation
from hipship.runtime.base import SYSTEM_PATH
from hipship.runtime.bubblewrap import Bubblewrap
from hipship.sdk.base import PythonInfo, Sdk
from hipship.sdk.lock import DebianPackage, RootLock, SdkLock
from hipship.sdk.provider import CachedSdk, Provider, SdkRequest
from hipship.sdk.providers.debian import bootstrap
from hipship.sdk.providers.debian.apt import TOOLS, download_debs, find_root
from hipship.util import process, progress
from hipship.util.cache import Cache
from hipship.util.documents import Stored, read_document, write_document
from hipship.util.downloads import DownloadStore
from hipship.util.errors import StepFailedError

RECORD_NAME = "sdk.json"


class RootRecord(Stored):
    """The sdk.json that records an installed Debian SDK's name and packages."""

    version: Literal[1] = 1
    name: str
    lock: RootLock


@dataclass(frozen=True)
class DebianSdk(Sdk):
    """An SDK that is a Debian root file system, run with bubblewrap but inspected without it."""

    directory: Path
    lock: RootLock

    @property
    def id(self) -> str:
        return CachedSdk(self.provider, self.directory).id

    @property
    def runtime(self) -> Bubblewrap:
        return Bubblewrap(self.root)

    @property
    def root(self) -> Path:
        return self.directory / "root"

    @cached_property
    def installation(self) -> Installation:
        return Installation(self.root / "usr")

    @cached_property
    def digest(self) -> str:
        return self.lock.digest

    @property
    def origin(self) -> str:
        return " + ".join(self.suites)

    @property
    def suites(self) -> list[str]:
        return self.lock.suites

    @property
    def packages(self) -> list[DebianPackage]:
        return self.lock.packages

    @property
    def extras(self) -> list[str]:
        return self.lock.extras

    @cached_property
    def python(self) -> PythonInfo:
        version = (self.root / "usr/bin/python3").readlink().name.removeprefix("python")
        platlib = f"/usr/local/lib/python{version}/dist-packages"
        directories = {"platlib": platlib, "data": "/usr/local", "scripts": "/usr/local/bin"}
        return PythonInfo(version=version, build=version, folders=directories, packages=[])

    def has(self, program: str) -> bool:
        paths = (f"{self.root}{directory}/{program}" for directory in SYSTEM_PATH.split(":"))
        return any(map(os.path.lexists, paths))

    def pip_download(
        self, directory: Path, arguments: Sequence[str], env: Mapping[str, str]
    ) -> process.CommandResult:
        """Run the root's pip outside the sandbox, through the root's own dynamic loader.

        The host's pip with --python-version would evaluate markers for the wrong Python.
        """
        libraries = self.root / "usr/lib" / MULTIARCH
        loader = (libraries / "ld-linux-x86-64.so.2", "--library-path", ".")
        pip = (self.root / "usr/bin/python3", "-I", "-B", "-m", "pip", "download")
        # It runs in the library directory, since a search path can't hold a name with a colon.
        command: process.Command = [*loader, *pip, "--dest", directory, *arguments]
        return process.run(command, cwd=libraries, env=env)


class DebianProvider(Provider):
    unpacks_root = True
    locks_packages = True
    base_packages = TOOLS
    cache_kind = "sdks"

    def find(self, cache: Cache, request: SdkRequest) -> DebianSdk | None:
        """Return the locked SDK if installed. With no lock, the one with fewest spare packages."""
        if request.locked and (lock := request.locked.root):
            directory = cache.root / self.cache_kind / _directory_name(request.name, lock)
            return DebianSdk(cache, request, directory, lock) if directory.exists() else None
        roots = (self.open(cache, cached.directory) for cached in self.cached(cache, request.name))
        fitting = [sdk for sdk in roots if sdk.lock.covers(request.spec, request.extras)]
        best = min(fitting, key=lambda sdk: len(sdk.extras), default=None)
        return replace(best, request=request) if best else None

    def install(self, cache: Cache, request: SdkRequest) -> DebianSdk:
        sdk = self.find(cache, request)
        if sdk is None:
            bootstrap.require_tools()
            with cache.lock(f"install-{request.name}", f"installing SDK {request.name}"):
                sdk = self.find(cache, request) or self._bootstrap(cache, request)
        CachedSdk(self, sdk.directory).mark_in_use()
        return sdk

    def update(self, cache: Cache, request: SdkRequest) -> DebianSdk:
        newest = find_root(cache, request.name, request.spec, list(request.extras))
        return self.install(cache, replace(request, locked=SdkLock(root=newest)))

    def lock(self, sdk: Sdk, *, pin_packages: bool) -> SdkLock:
        assert isinstance(sdk, DebianSdk)
        if pin_packages:
            return SdkLock(root=sdk.lock)
        return SdkLock(root=None, python=sdk.python.version)

    def lock_mismatch(self, request: SdkRequest, lock: SdkLock) -> str:
        is_covered = lock.root and lock.root.covers(request.spec, request.extras)
        return "" if is_covered or lock.leaves_debian_free else "ROCm version or Debian packages"

    def open(self, cache: Cache, directory: Path) -> DebianSdk:
        record = read_document(directory / RECORD_NAME, RootRecord, f"Delete {directory}.")
        request = SdkRequest(record.name, self, record.lock.spec)
        return DebianSdk(cache, request, directory, record.lock)

    def _bootstrap(self, cache: Cache, request: SdkRequest) -> DebianSdk:
        name, store = request.name, DownloadStore(cache)
        locked = request.locked.root if request.locked else None
        lock = locked or find_root(cache, name, request.spec, list(request.extras))

        def fill(directory: Path) -> None:
            download = partial(download_debs, lock.spec.rocm)
            store.fetch(f"download SDK {name}", lock.packages, download)
            with progress.step(f"install SDK {name} from {' + '.join(lock.suites)}"):
                bootstrap.make_root(directory, lock, store, cache.new_log(f"sdk-{name}"))
                found = DebianSdk(cache, request, directory, lock).rocm
                if found != lock.spec.rocm:
                    raise StepFailedError(
                        f"SDK {name} should be ROCm {lock.spec.rocm}, but its packages hold {found}"
                    )
                others = [other.directory / "root" for other in self.cached(cache)]
                bootstrap.share_files(directory / "root", others)
            write_document(directory / RECORD_NAME, RootRecord(name=name, lock=lock))

        directory = cache.entry(self.cache_kind, _directory_name(name, lock), fill)
        return DebianSdk(cache, request, directory, lock)


def _directory_name(name: str, lock: RootLock) -> str:
    return f"{name}-{lock.digest[:16]}"
