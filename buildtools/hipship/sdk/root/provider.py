"""`RootProvider`, which makes an SDK from .deb packages as a base and layers, and its `RootSdk`.

The base has the compiler and the SDK's own packages. A layer adds a recipe's packages, a format's
tools, or the kernel data that tests need. Each is a root of its own that holds exactly what was
asked for, so what a build sees does not depend on what else this machine has installed.
"""

import os
import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import Field

from hipship.config.sdks import SdkSpec
from hipship.registry import all_tools
from hipship.rocm.architectures import gpus_of, sort_archs
from hipship.rocm.installation import MULTIARCH, Installation
from hipship.rocm.libraries import kernel_directory_of, shipped_archs
from hipship.runtime.base import SYSTEM_PATH
from hipship.runtime.bubblewrap import Bubblewrap
from hipship.sdk.base import PythonInfo, Sdk
from hipship.sdk.lock import DebianPackage, RootLock, SdkLock, stale_lock
from hipship.sdk.provider import CachedSdk, Provider, SdkRequest
from hipship.sdk.root import install
from hipship.sdk.root.archive import AptArchive, Solver, index_of, open_pool, solve_naming_culprit
from hipship.util import process, progress
from hipship.util.cache import Cache
from hipship.util.documents import Stored, read_document, write_document
from hipship.util.downloads import DownloadStore, PinnedFile
from hipship.util.errors import BadInputError, StepFailedError, join_names
from hipship.util.files import digest_of

RECORD_NAME = "sdk.json"
# The packages of every root, beside ROCm's compiler.
BASE_TOOLS = (
    *("cmake", "ninja-build", "make", "ccache", "pkgconf", "binutils", "mawk", "patch"),
    *("bzip2", "xz-utils", "python3-dev", "python3-pip", "python3-venv"),
)


class RootRecord(Stored):
    """The sdk.json that records an installed root's name and packages."""

    version: Literal[1] = 1
    name: str
    lock: RootLock
    # The GPUs whose kernel data it has. Empty stands for all, and None for none.
    kernels: list[str] | None = Field(default_factory=list)

    @property
    def digest(self) -> str:
        if self.kernels == []:
            return self.lock.digest
        return digest_of([self.lock.digest, self.kernels])


@dataclass(frozen=True)
class RootInstallation(Installation):
    """A root's ROCm. It knows which GPUs the libraries serve, even without their kernel data."""

    def kernel_archs(self, stem: str) -> list[str]:
        if not kernel_directory_of(stem):
            return []
        packages = install.files_by_package(self.root, "*[hr][io][pc]*")
        listed = [path for _, paths in packages for path in paths if "/Kernels.so-000-" in path]
        return sort_archs([*shipped_archs(f"{stem}.so", listed), *super().kernel_archs(stem)])


@dataclass(frozen=True)
class RootSdk(Sdk):
    """An SDK that is a root file system, run with bubblewrap but inspected without it."""

    directory: Path
    record: RootRecord
    # The directory of the SDK without tools or kernel data, whose layers/ has those with them.
    home: Path

    @property
    def provider(self) -> "RootProvider":
        assert isinstance(self.request.provider, RootProvider)
        return self.request.provider

    @property
    def lock(self) -> RootLock:
        return self.record.lock

    @property
    def id(self) -> str:
        return CachedSdk(self.provider, self.home).id

    @property
    def runtime(self) -> Bubblewrap:
        return Bubblewrap(self.root)

    @property
    def root(self) -> Path:
        return self.directory / "root"

    @property
    def status(self) -> Path:
        """dpkg's list of the installed packages."""
        return self.root / "var/lib/dpkg/status"

    @cached_property
    def installation(self) -> Installation:
        return RootInstallation(self.root / "usr")

    @cached_property
    def digest(self) -> str:
        return self.record.digest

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

    def with_tools(self, names: Sequence[str]) -> "RootSdk":
        names = self.provider.package_names(self.lock.spec, names)
        if set(names) <= self.lock.names:
            return self
        return self.provider.add_layer(self, names, self.record.kernels)

    def with_kernels(self, archs: Sequence[str]) -> "RootSdk":
        gpus = _gpus_of(archs) if self.provider.selects_kernels else []
        if self.record.kernels == gpus:
            return self
        names = self.provider.kernel_packages(self.lock, gpus)
        pinned = self.request.locked.root if self.request.locked else None
        if names and pinned and (others := [gpu for gpu in gpus if gpu not in pinned.archs]):
            stale = stale_lock(self.name, f"the kernel data for {join_names(others)}")
            raise BadInputError(
                stale.message, "Add it to matrix.archs, and run `hipship sdk lock`."
            )
        return self.provider.add_layer(self, names, gpus)

    def layers(self) -> list[Self]:
        """Return the installed roots that add tools or kernel data to this SDK."""
        records = _records(self.home, "layers/*")
        return [replace(self, directory=path, record=record) for path, record in records.items()]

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


class RootProvider(Provider):
    """A provider of SDKs from apt repositories. A subclass implements the abstract methods."""

    unpacks_root = True
    locks_packages = True
    base_packages: ClassVar[Sequence[str]] = BASE_TOOLS
    cache_kind = "sdks"
    sdk_class: ClassVar[type[RootSdk]] = RootSdk
    # Whether tests get the kernel data of their own GPUs only.
    selects_kernels: ClassVar[bool] = False

    @abstractmethod
    def resolve(self, cache: Cache, name: str, spec: SdkSpec, extras: Sequence[str]) -> RootLock:
        """Return the newest packages of a whole root: see `solve_root`.

        The lock's spec states the ROCm version. Raise SdkUnavailableError if there are none.
        """

    @abstractmethod
    def open_archive(self, cache: Cache, lock: RootLock) -> AbstractContextManager[AptArchive]:
        """Open the repositories, with their pins, from which a root takes further packages."""

    @abstractmethod
    def download(self, lock: RootLock, targets: Mapping[PinnedFile, Path]) -> None:
        """Download some of a lock's packages, or raise StepFailedError."""

    def check(self, spec: SdkSpec, packages: Sequence[DebianPackage]) -> None:
        """Raise StepFailedError if packages that apt chose don't belong in this SDK."""

    def kernel_packages(self, lock: RootLock, gpus: Sequence[str]) -> list[str]:
        """Return the packages that only tests on these GPUs need. Any that don't exist are left."""
        return []

    def finish_root(self, sdk: RootSdk) -> None:
        """Change a new root after dpkg has run. Its files are hard links: never edit one."""

    def solve_root(
        self, solver: Solver, spec: SdkSpec, extras: Sequence[str], essential: str = "?essential"
    ) -> list[DebianPackage]:
        """Return all the packages of a root. An error names the package that is at fault."""
        base = [essential, *BASE_TOOLS, *self.package_names(spec, ["hip"])]
        names = [*self.package_names(spec, spec.packages), *extras]
        return self._solve(solver, spec, names, base=base)

    def find(self, cache: Cache, request: SdkRequest) -> RootSdk | None:
        base = self._marked(cache, request, None, _base_question(request))
        if base is None or not (extras := base.request.extras):
            return base
        return self._marked(cache, base.request, None, [base.digest, extras])

    def install(self, cache: Cache, request: SdkRequest) -> RootSdk:
        if request.archs_to_lock and (pinned := _pinned(request)):
            request = replace(request, newest=self._completed(cache, request, pinned))
        resolve = partial(self._resolve_base, cache, request)
        base = self._obtain(cache, request, None, _base_question(request), resolve)
        if not (extras := base.request.extras):
            return base
        resolve = partial(self._resolve_extras, base)
        return self._obtain(cache, base.request, None, [base.digest, extras], resolve)

    def add_layer(self, sdk: RootSdk, names: Sequence[str], kernels: list[str] | None) -> RootSdk:
        """Return an SDK with those of the packages that its repositories have, and kernel data."""
        question = [sdk.digest, sorted(names), kernels]
        resolve = partial(self._resolve_layer, sdk, names, for_tests=kernels is not None)
        return self._obtain(sdk.cache, sdk.request, sdk.home, question, resolve, kernels)

    def update(self, cache: Cache, request: SdkRequest) -> RootSdk:
        newest = self.resolve(cache, request.name, request.spec, request.extras)
        return self.install(cache, replace(request, newest=newest))

    def lock(self, sdk: Sdk, *, pin_packages: bool) -> SdkLock:
        """Pin the SDK with every format's tools, and the kernel data of the recipe's GPUs."""
        assert isinstance(sdk, RootSdk)
        if not pin_packages:
            return SdkLock(root=None, python=sdk.python.version)
        lock = self._resolve_layer(sdk, self.package_names(sdk.lock.spec, all_tools()))
        gpus = _gpus_of(sdk.request.archs_to_lock)
        if names := self.kernel_packages(lock, gpus):
            pinned = _pinned(sdk.request)
            if pinned and pinned.archs == gpus:
                kernels = pinned.kernels
            else:
                with self.open_archive(sdk.cache, sdk.lock) as archive:
                    kernels = self._solve(archive, lock.spec, archive.offered(names), sdk.status)
            lock = lock.model_copy(update={"archs": gpus, "kernels": kernels})
        self._fetch(sdk.cache, sdk.name, lock, [*lock.packages, *lock.kernels])
        return SdkLock(root=lock)

    def lock_mismatch(self, request: SdkRequest, lock: SdkLock) -> str:
        if lock.root and self._is_for(lock.root, request.spec):
            extras = request.for_rocm(lock.root.spec.rocm).extras
            if set(extras) <= {*lock.root.extras, *lock.root.names}:
                return ""
        return "" if lock.leaves_debian_free else "ROCm version or Debian packages"

    def open(self, cache: Cache, directory: Path) -> RootSdk:
        """Return the SDK in a directory, with the most complete of its layers."""
        record = _read(directory / RECORD_NAME)
        request = SdkRequest(record.name, self, record.lock.spec, record.lock.extras)
        sdk = self.sdk_class(cache, request, directory, record, directory)
        return max(
            [sdk, *sdk.layers()],
            key=lambda root: (root.record.kernels is not None, len(root.packages)),
        )

    def cached(self, cache: Cache, name_or_id: str | None = None) -> list[CachedSdk]:
        """Return this provider's SDKs. All roots share a directory, to share their packages."""
        records = _records(cache.root, f"{self.cache_kind}/*")
        own = [path for path, record in records.items() if record.lock.spec.provider == self.name]
        return [sdk for sdk in super().cached(cache, name_or_id) if sdk.directory in own]

    def _is_for(self, lock: RootLock, spec: SdkSpec) -> bool:
        """Tell whether a lock was resolved for a spec, which may leave the ROCm version open."""
        spec = spec.model_copy(update={"rocm": spec.rocm or lock.spec.rocm})
        if spec.model_dump(exclude={"packages"}) != lock.spec.model_dump(exclude={"packages"}):
            return False
        wanted, locked = (self.package_names(spec, one.packages) for one in (spec, lock.spec))
        return set(wanted) == set(locked)

    # Choosing the packages.

    def _resolve_base(self, cache: Cache, request: SdkRequest) -> RootLock:
        pinned = _pinned(request) or self._unlayered(cache, request)
        if pinned is None:
            # A mistake in the recipe's packages should show before the long installation.
            if request.extras:
                self.resolve(cache, request.name, request.spec, request.extras)
            return self.resolve(cache, request.name, request.spec, [])
        with self._open_pool(cache, request.name, pinned, pinned.packages) as pool:
            packages = self.solve_root(pool, pinned.spec, [])
        return RootLock(spec=pinned.spec, extras=[], suites=pinned.suites, packages=packages)

    def _resolve_extras(self, base: RootSdk) -> RootLock:
        request, extras = base.request, list(base.request.extras)
        try:
            with self._open_solver(base, extras) as solver:
                lock = base.lock.with_packages(
                    self._solve(solver, base.lock.spec, extras, base.status)
                )
        except StepFailedError:
            if _pinned(request):
                raise
            # Another suite may have them, or other alternatives among the base's packages fit.
            lock = self.resolve(base.cache, request.name, request.spec, extras)
        return lock.model_copy(update={"extras": extras})

    def _resolve_layer(
        self, sdk: RootSdk, names: Sequence[str], *, for_tests: bool = False
    ) -> RootLock:
        if set(names) <= sdk.lock.names:
            return sdk.lock
        with self._open_solver(sdk, names, for_tests=for_tests) as solver:
            try:
                added = self._solve(solver, sdk.lock.spec, solver.offered(names), sdk.status)
            except StepFailedError as error:
                remedy = f"To start again from today's packages: hipship sdk remove {sdk.name}"
                raise StepFailedError(f"SDK {sdk.name}: {error.message}", remedy) from error
        return sdk.lock.with_packages(added)

    def _completed(self, cache: Cache, request: SdkRequest, pins: RootLock) -> RootLock:
        """Return a lock's pins, with the newest of any packages and tools that they lack."""
        extras = list(request.for_rocm(pins.spec.rocm).extras)
        wanted = [*extras, *self.package_names(pins.spec, all_tools())]
        lacking = [name for name in wanted if name not in {*pins.extras, *pins.names}]
        if not lacking:
            return pins
        with self._open_pool(cache, request.name, pins, pins.packages) as pool:
            kept = self.solve_root(pool, pins.spec, [n for n in wanted if n not in lacking])
        pins = RootLock(spec=pins.spec, extras=extras, suites=pins.suites, packages=kept)
        with cache.scratch() as scratch, self.open_archive(cache, pins) as archive:
            installed = "Status: install ok installed\n"
            (scratch / "status").write_bytes(index_of(kept, DownloadStore(cache), installed))
            available = {*extras, *archive.offered(lacking)}
            names = [name for name in lacking if name in available]
            try:
                return pins.with_packages(
                    self._solve(archive, pins.spec, names, scratch / "status")
                )
            except StepFailedError as error:
                remedy = "To choose all packages anew, run `hipship sdk lock --update`."
                raise StepFailedError(f"SDK {request.name}: {error.message}", remedy) from error

    def _solve(
        self,
        solver: Solver,
        spec: SdkSpec,
        names: Sequence[str],
        status: Path | None = None,
        *,
        base: Sequence[str] = (),
    ) -> list[DebianPackage]:
        """Return what `base` and `names` need beyond dpkg's `status`. Only `names` get blamed."""

        def solve(some: Sequence[str]) -> list[DebianPackage]:
            packages = solver.solve([*base, *some], status)
            self.check(spec, packages)
            return sorted(packages, key=lambda package: package.name)

        return solve_naming_culprit(solve, names)

    def _open_solver(
        self, sdk: RootSdk, names: Sequence[str], *, for_tests: bool = False
    ) -> AbstractContextManager[Solver]:
        """Open what a layer's packages come from: the lock, or else a fuller root or the archive.

        A fuller root, as `sdk install` makes, lets later builds work with no network.
        """
        if pinned := _pinned(sdk.request):
            packages = [*pinned.packages, *(pinned.kernels if for_tests else ())]
            return self._open_pool(sdk.cache, sdk.name, pinned, packages)
        layers = [layer.lock for layer in sdk.layers()]
        for lock in filter(None, [*layers, self._unlayered(sdk.cache, sdk.request)]):
            has_names = set(names) <= {*lock.extras, *lock.names}
            if has_names and set(sdk.packages) <= set(lock.packages):
                return self._open_pool(sdk.cache, sdk.name, lock, lock.packages)
        return self.open_archive(sdk.cache, sdk.lock)

    def _open_pool(
        self, cache: Cache, name: str, lock: RootLock, packages: Sequence[DebianPackage]
    ) -> AbstractContextManager[Solver]:
        fetch = partial(self._fetch, cache, name, lock, packages)
        return nullcontext(open_pool(cache, packages, fetch))

    def _unlayered(self, cache: Cache, request: SdkRequest) -> RootLock | None:
        """Return the packages of a fitting SDK that was stored as one root, with all its tools.

        Taking layers from these keeps such an SDK at its versions, and usable with no network.
        """
        store = DownloadStore(cache)
        for record in _records(cache.root, f"{self.cache_kind}/*").values():
            is_fitting = record.kernels is not None and self._is_for(record.lock, request.spec)
            if is_fitting and all(store.path_of(deb).exists() for deb in record.lock.packages):
                return record.lock
        return None

    # Finding and making the roots.

    def _marked(
        self, cache: Cache, request: SdkRequest, home: Path | None, question: object
    ) -> RootSdk | None:
        """Return the installed root that was made for a question, if there is one."""
        for marker in cache.root.glob(f"{self._place(home)}/*/{_marker(request, question)}"):
            if cache.use(marker.parent):
                return self._open_root(cache, request, marker.parent, home)
        return None

    def _obtain(
        self,
        cache: Cache,
        request: SdkRequest,
        home: Path | None,
        question: object,
        resolve: Callable[[], RootLock],
        kernels: list[str] | None = None,
    ) -> RootSdk:
        """Return the root for a question. If there is none, resolve its packages and install it."""
        if sdk := self._marked(cache, request, home, question):
            return sdk
        install.require_tools()
        with cache.lock(f"install-{request.name}", f"installing SDK {request.name}"):
            if sdk := self._marked(cache, request, home, question):
                return sdk
            record = RootRecord(name=request.name, lock=resolve(), kernels=kernels)
            fill = partial(self._fill, cache, request, record)
            # Two requests can come to the same packages, and the record must tell each as it was.
            asked = record.lock.model_dump(include={"spec", "extras", "suites"})
            name = f"{request.name}-{digest_of([record.digest, asked])[:16]}"
            directory = cache.entry(self._place(home), name, fill)
            (directory / _marker(request, question)).touch()
            return self._open_root(cache, request, directory, home)

    def _place(self, home: Path | None) -> str:
        """Return the cache's directory for SDKs, or for the layers of the one in `home`."""
        return f"{self.cache_kind}/{home.name}/layers" if home else f"{self.cache_kind}"

    def _open_root(
        self, cache: Cache, request: SdkRequest, directory: Path, home: Path | None
    ) -> RootSdk:
        record = _read(directory / RECORD_NAME)
        request = request.for_rocm(record.lock.spec.rocm)
        return self.sdk_class(cache, request, directory, record, home or directory)

    def _fill(self, cache: Cache, request: SdkRequest, record: RootRecord, entry: Path) -> None:
        """Install a root in `entry`, starting from the largest one whose packages it all needs."""
        name, lock = request.name, record.lock
        roots = []
        for directory, own in _records(cache.root, f"{self.cache_kind}/*").items():
            other = self.sdk_class(cache, request, directory, own, directory)
            roots += [other, *other.layers()]
        parts = [
            root
            for root in roots
            if root.record.kernels in (None, record.kernels)
            and set(root.packages) <= set(lock.packages)
        ]
        parts.sort(key=lambda root: sum(deb.size for deb in root.packages), reverse=True)
        parent = next((root for root in parts if cache.use(root.directory)), None)
        added, label = lock.packages, f"install SDK {name} from {' + '.join(lock.suites)}"
        if parent:
            added = [package for package in lock.packages if package.name not in parent.lock.names]
            label = f"add {_describe(added, request.extras)} to SDK {name}"
        self._fetch(cache, name, lock, added)
        sdk = self.sdk_class(cache, request, entry, record, entry)
        with progress.step(label):
            log = cache.new_log(f"sdk-{name}")
            start = parent.root if parent else None
            install.make_root(entry, added, DownloadStore(cache), log, start)
            self.finish_root(sdk)
            if sdk.rocm != lock.spec.rocm:
                raise StepFailedError(
                    f"SDK {name} should be ROCm {lock.spec.rocm}, but its packages hold {sdk.rocm}"
                )
            if record.kernels is not None:
                self._add_kernel_data(sdk, record.kernels)
            install.share_files(sdk.root, [root.root for root in roots])
        write_document(entry / RECORD_NAME, record)

    def _add_kernel_data(self, sdk: RootSdk, gpus: Sequence[str]) -> None:
        """Link kernel data for some GPUs, or all, into a root. It is unpacked only once."""

        def unpack(package: DebianPackage, paths: list[str], entry: Path) -> None:
            self._fetch(sdk.cache, sdk.name, sdk.lock, [package])
            install.unpack(DownloadStore(sdk.cache).path_of(package), paths, entry)

        files = install.kernel_files(sdk.root)
        for package in sdk.packages:
            if paths := [path for path in files.get(package.name, ()) if _serves(path, gpus)]:
                key = digest_of([package.sha256, paths])
                unpacked = sdk.cache.entry("kernels", key, partial(unpack, package, paths))
                install.link_into(sdk.root, unpacked)

    def _fetch(
        self, cache: Cache, name: str, lock: RootLock, packages: Sequence[DebianPackage]
    ) -> None:
        DownloadStore(cache).fetch(f"download SDK {name}", packages, partial(self.download, lock))


def _read(file: Path) -> RootRecord:
    return read_document(file, RootRecord, f"Delete {file.parent}.")


def _records(place: Path, pattern: str) -> dict[Path, RootRecord]:
    """Return the records of roots by directory, but for any that are damaged or being removed."""
    records = {}
    for file in sorted(place.glob(f"{pattern}/{RECORD_NAME}")):
        with suppress(BadInputError, FileNotFoundError):
            records[file.parent] = _read(file)
    return records


def _pinned(request: SdkRequest) -> RootLock | None:
    return request.newest or (request.locked.root if request.locked else None)


def _base_question(request: SdkRequest) -> object:
    return [request.name, request.spec.model_dump(), BASE_TOOLS]


def _marker(request: SdkRequest, question: object) -> str:
    """Return the name of the empty file that marks a root as the answer to a question."""
    pinned = _pinned(request)
    kernels = [package.sha256 for package in pinned.kernels] if pinned else []
    return f"for-{digest_of([question, pinned and pinned.digest, kernels])[:16]}"


def _gpus_of(archs: Sequence[str]) -> list[str]:
    return sort_archs(gpu for arch in archs for gpu in gpus_of(arch))


def _serves(path: str, gpus: Sequence[str]) -> bool:
    """Tell whether a file of kernel data may be for one of these GPUs. No GPUs stand for all."""
    named = re.findall(r"gfx[0-9a-f]+", path)
    return not gpus or not named or "generic" in path or bool(set(named) & set(gpus))


def _describe(added: Sequence[DebianPackage], extras: Sequence[str]) -> str:
    """Return a few words for a layer's packages, with those that were asked for first."""
    asked = {*extras, *all_tools()}
    names = sorted((package.name for package in added), key=lambda name: name not in asked)
    return join_names(names, 2) or "kernel data"
