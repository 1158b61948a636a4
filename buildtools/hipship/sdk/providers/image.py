"""The `image` provider: pulls a container image, sets it up, and finds its ROCm."""

import json
import os
import re
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Literal
from urllib.parse import unquote

import platformdirs

from hipship.config.lock import LOCK_NAME
from hipship.config.sdks import SdkSpec
from hipship.rocm.installation import Installation, Library
from hipship.rocm.packages import Naming, development_packages
from hipship.runtime.base import Mount, hides_system_files, proxy_variables
from hipship.runtime.container import Container, Engine, ImageLock, find_engine, repository_of
from hipship.sdk.base import PythonInfo, Sdk, describe_python
from hipship.sdk.lock import SdkLock
from hipship.sdk.provider import CachedSdk, Provider, SdkRequest
from hipship.sdk.providers.rocm_selection import choose_rocm, require_tools, rocm_variables
from hipship.util import process, progress
from hipship.util.cache import Cache
from hipship.util.documents import Stored, read_document, write_document
from hipship.util.errors import NotOnMachineError, SdkUnavailableError
from hipship.util.files import digest_of
from hipship.util.secrets import mask_urls
from hipship.util.settings import require_network

RECORD_NAME = "image.json"
_HOME = "/hipship/home"
_PIP_VARIABLES = re.compile(r"PIP_\w+|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE")
# The PATH that the engines give an image that sets none.
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# It runs before `setup`, when an image may have nothing but a shell.
_DESCRIBE_PACKAGING = """
if command -v dpkg >/dev/null; then echo dpkg; elif command -v rpm >/dev/null; then echo rpm; fi
echo
for prefix in "$1" "$ROCM_PATH" /opt/rocm /opt/rocm/core /opt/rocm/core-* /opt/rocm-*; do
    if [ -f "$prefix/.info/version" ]; then cat "$prefix/.info/version"; echo; fi
done
"""


class ImageRecord(Stored):
    """The image.json in which the cache keeps what was read from an image."""

    version: Literal[1] = 1
    name: str
    spec: SdkSpec
    extras: list[str]
    base: ImageLock
    # The image that commands run in: the base, or what `setup` made of it.
    id: str
    prefix: str
    env: dict[str, str]
    programs: list[str]
    python: PythonInfo


@dataclass(frozen=True)
class ImageSdk(Sdk):
    """An SDK that is a container image. The cache keeps its `ImageRecord` and `ImageScan`."""

    directory: Path
    record: ImageRecord

    @property
    def id(self) -> str:
        return CachedSdk(self.provider, self.directory).id

    @property
    def runtime(self) -> Container:
        return Container(find_engine(), self.record.id, self.record.env)

    @cached_property
    def installation(self) -> Installation:
        files = self.directory.resolve() / "files"
        return ImageInstallation(files / self.record.prefix.lstrip("/"), files, sdk=self)

    @cached_property
    def digest(self) -> str:
        return digest_of([self.record.id, self.record.env])

    @property
    def origin(self) -> str:
        return self.record.base.reference

    @property
    def image(self) -> ImageLock:
        return self.record.base

    @property
    def versions(self) -> dict[str, str]:
        return {self.origin: self.record.id}

    @property
    def extras(self) -> list[str]:
        return self.record.extras

    @cached_property
    def python(self) -> PythonInfo:
        return self.record.python

    def libraries(self) -> dict[str, Library]:
        return {
            name: replace(library, path=str(self.inside(Path(library.path))))
            for name, library in super().libraries().items()
        }

    def has(self, program: str) -> bool:
        return program in self.record.programs

    def pip_download(
        self, directory: Path, arguments: Sequence[str], env: Mapping[str, str]
    ) -> process.CommandResult:
        names = [name for name in os.environ if _PIP_VARIABLES.match(name)]
        # They are passed by name alone, since an index's URL may hold a password.
        runtime = replace(self.runtime, network=True, options=[f"--env={name}" for name in names])
        settings = _pip_settings()
        texts = [*arguments, *map(os.environ.__getitem__, names)]
        texts += [mount.host.read_text(errors="replace") for mount in settings]
        mounts = (*_named_files(texts), *settings, Mount(directory, str(directory), writable=True))
        pip = ["python3", "-m", "pip", "download", "--no-cache-dir", f"--dest={directory}"]
        return runtime.extended(*mounts, env={"HOME": _HOME, **env}).capture([*pip, *arguments])


class ImageProvider(Provider):
    is_path_inside = True
    cache_kind = "images"

    def find(self, cache: Cache, request: SdkRequest) -> ImageSdk | None:
        if not self.cached(cache, request.name):
            return None
        engine = find_engine()
        base = _present(engine, request.spec, request.locked.image if request.locked else None)
        if base is None:
            return None
        directory = cache.root / self.cache_kind / _directory_name(request, base)
        if not cache.use(directory):
            return None
        record = _read_record(directory)
        if request.spec.setup and not engine.inspect(record.id):
            # The engine's store was pruned, or the cache comes from another machine.
            cache.discard(directory)
            return None
        # The image may have gained a digest since, by being pushed or pulled.
        return ImageSdk(cache, request, directory, record.model_copy(update={"base": base}))

    def install(self, cache: Cache, request: SdkRequest) -> ImageSdk:
        sdk = self.find(cache, request)
        if sdk is None:
            engine, locked = find_engine(), request.locked.image if request.locked else None
            base = _present(engine, request.spec, locked) or _pull(engine, request.spec, locked)
            fill = partial(_prepare, cache, request, base)
            directory = cache.entry(self.cache_kind, _directory_name(request, base), fill)
            sdk = ImageSdk(cache, request, directory, _read_record(directory))
        return sdk

    def update(self, cache: Cache, request: SdkRequest) -> ImageSdk:
        if not request.spec.image.startswith("localhost/"):
            find_engine().pull(request.spec.image)
        return self.install(cache, request)

    def lock(self, sdk: Sdk, *, pin_packages: bool) -> SdkLock:
        return SdkLock(root=None, image=sdk.image)

    def lock_mismatch(self, request: SdkRequest, lock: SdkLock) -> str:
        is_same = lock.image and lock.image.reference == request.spec.image
        return "" if is_same else "provider or image"

    def open(self, cache: Cache, directory: Path) -> ImageSdk:
        record = _read_record(directory)
        return ImageSdk(cache, SdkRequest(record.name, self, record.spec), directory, record)

    def remove(self, cache: Cache, directory: Path) -> None:
        """Delete the cached SDK and any image that `setup` made. The user's base image stays."""
        if _read_record(directory).spec.setup:
            # The engine may be gone, and its images with it.
            with suppress(NotOnMachineError):
                find_engine().run("rmi", _tag_of(directory.name))
        super().remove(cache, directory)


def _read_record(directory: Path) -> ImageRecord:
    return read_document(directory / RECORD_NAME, ImageRecord, f"Delete {directory}.")


def _present(engine: Engine, spec: SdkSpec, locked: ImageLock | None) -> ImageLock | None:
    """Return the image that the lock pins, or else the spec names. None if it needs a pull."""
    if locked is None:
        return engine.inspect(spec.image)
    found = engine.inspect(locked.id) or engine.inspect(_by_digest(locked))
    return locked.model_copy(update={"id": found.id}) if found else None


def _pull(engine: Engine, spec: SdkSpec, locked: ImageLock | None) -> ImageLock:
    if locked is None:
        return engine.pull(spec.image)
    if not locked.digest or locked.reference.startswith("localhost/"):
        raise SdkUnavailableError(
            f"{LOCK_NAME} pins {locked.reference} as {locked.id}, which {engine.name} lacks "
            "and no registry has",
            "Load that image, or take today's with `hipship sdk lock --update`.",
        )
    return locked.model_copy(update={"id": engine.pull(_by_digest(locked)).id})


def _by_digest(locked: ImageLock) -> str:
    return f"{repository_of(locked.reference)}@{locked.digest}" if locked.digest else locked.id


def _directory_name(request: SdkRequest, base: ImageLock) -> str:
    # Only a setup script can add packages.
    extras = list(request.extras) if request.spec.setup else ""
    digest = digest_of([request.name, base.id, request.spec.model_dump(), extras])
    return f"{request.name}-{digest[:16]}"


def _tag_of(directory_name: str) -> str:
    return f"localhost/hipship-sdk:{directory_name[-16:]}"


def _prepare(cache: Cache, request: SdkRequest, base: ImageLock, entry: Path) -> None:
    """Run the SDK's setup script in its image, and cache the facts about its ROCm in `entry`."""
    name, spec, extras = request.name, request.spec, list(request.extras)
    container = Container(find_engine(), base.id)
    container.require_start(spec.image)
    own_path = container.engine.path_in(base.id) or _DEFAULT_PATH
    if spec.setup:
        tag = _tag_of(_directory_name(request, base))
        with progress.step(f"set up SDK {name}"):
            container = replace(container, image_env={"PATH": own_path})
            container = _set_up(cache, container, spec, extras, tag, cache.new_log(f"sdk-{name}"))
    python = f"{PurePosixPath(spec.python).parent}:" if spec.python else ""
    container = replace(container, image_env={"PATH": python + own_path})
    with progress.step(f"read the image of SDK {name}"):
        interpreter = describe_python(container, name)
        scan = _program("scan", spec.path)
        found = ImageScan(**json.loads(container.read("reading the image", scan)))
        files = entry.resolve() / "files"
        found.write_to(files)
        installation, others = choose_rocm(name, spec, found.env, files, f"the image {spec.image}")
        require_tools(name, found.programs.__contains__, "Add it with the SDK's `setup`.")
    prefix = f"/{installation.prefix.relative_to(files)}"
    record = ImageRecord(
        name=name,
        spec=spec.model_copy(update={"setup": mask_urls(spec.setup)}),
        extras=extras if spec.setup else [],
        base=base,
        id=container.image,
        prefix=prefix,
        env=rocm_variables(installation, found.env, is_alone=not others),
        programs=sorted(set(found.programs)),
        python=interpreter,
    )
    write_document(entry / RECORD_NAME, record)


def _set_up(
    cache: Cache, base: Container, spec: SdkSpec, extras: list[str], tag: str, log: Path
) -> Container:
    """Run the setup script in an image, and return the result, which is tagged `tag`."""
    require_network(f"what `setup` adds to {spec.image}")
    env = {"HIPSHIP_PACKAGES": " ".join(_own_names(base, spec, [*spec.packages, *extras]))}
    # An image records the command and the variables that made it, and a proxy's URL or the
    # script can hold a password. So both are passed in a file, and the variables are left empty.
    proxies = proxy_variables()
    exports = [f"export {name}={shlex.quote(value)}" for name, value in proxies.items()]
    env |= dict.fromkeys(proxies, "")
    base = replace(base, options=["--http-proxy=false"] if base.engine.is_podman else [])
    with base.throwaway(cache) as throwaway, tempfile.NamedTemporaryFile("w") as script:
        script.write("\n".join([*exports, spec.setup]))
        script.flush()
        mount = Mount(Path(script.name), "/tmp/hipship-setup")
        runtime = replace(throwaway, log=log, network=True).extended(mount, env=env)
        runtime.check("the SDK's setup", ["sh", "-e", mount.inside])
        assert throwaway.layers
        base.engine.read("tag", throwaway.layers[-1], tag)
    made = base.engine.inspect(tag)
    assert made
    return replace(base, image=made.id)


def _own_names(image: Container, spec: SdkSpec, names: list[str]) -> list[str]:
    """Return packages under the image's names: AMD's if it has AMD's ROCm, else its distro's."""
    if not names:
        return []
    report = image.read("reading the image", ["sh", "-c", _DESCRIBE_PACKAGING, "sh", spec.path])
    manager, _, versions = report.partition("\n")
    releases = re.findall(r"^\d+\.\d+", versions, re.MULTILINE)
    if not manager:
        return names
    naming: Naming
    if releases:
        naming = "amd-deb" if manager == "dpkg" else "amd-rpm"
        return development_packages(names, naming, spec.rocm or releases[0])
    naming = "debian" if manager == "dpkg" else "fedora"
    return development_packages(names, naming, spec.rocm or None)


@dataclass(frozen=True)
class ImageScan:
    """An image's ROCm as image_program.py reports it: the files' names, and a few files' text."""

    files: Mapping[str, str]
    links: Mapping[str, str]
    programs: list[str]
    env: Mapping[str, str]

    def write_to(self, directory: Path) -> None:
        """Recreate the scanned files on disk. Links come last, so no write goes through one."""

        def place(path: str) -> Path:
            return directory / os.path.normpath(f"/{path}").lstrip("/")

        for path in (*self.files, *self.links):
            place(path).parent.mkdir(parents=True, exist_ok=True)
        for path, text in self.files.items():
            place(path).write_text(text, errors="replace")
        for path, target in self.links.items():
            place(path).symlink_to(os.path.relpath(place(target), place(path).parent))


def _program(*arguments: str) -> list[str]:
    source = Path(__file__).with_name("image_program.py").read_text()
    return ["python3", "-I", "-c", source, *arguments]


@dataclass(frozen=True, kw_only=True)
class ImageInstallation(Installation):
    """An image's ROCm, read from cached stubs. A library's ELF tables are copied on first use."""

    sdk: ImageSdk = field(compare=False, repr=False)

    def library_file(self, name: str) -> Path | None:
        return self._fetched(super().library_file(name))

    def find_soname(self, soname: str) -> Path | None:
        return self._fetched(super().find_soname(soname))

    def _fetched(self, file: Path | None) -> Path | None:
        if file is None:
            return None
        container, inside = self.sdk.runtime, str(self.sdk.inside(file))

        def fill(entry: Path) -> None:
            runtime = container.extended(Mount(entry, "/hipship", writable=True))
            runtime.check(f"reading {inside}", _program("tables", inside, f"/hipship/{file.name}"))

        key = digest_of([container.image, inside])
        return self.sdk.cache.entry("probes", key, fill) / file.name


def _pip_settings() -> list[Mount]:
    """Return mounts for this machine's pip configuration and credentials."""
    places = {
        Path("/etc/pip.conf"): "/etc/pip.conf",
        Path.home() / ".pip/pip.conf": f"{_HOME}/.pip/pip.conf",
        platformdirs.user_config_path("pip") / "pip.conf": f"{_HOME}/.config/pip/pip.conf",
        Path.home() / ".netrc": f"{_HOME}/.netrc",
    }
    return [Mount(file, inside) for file, inside in places.items() if os.access(file, os.R_OK)]


def _named_files(texts: Sequence[str]) -> list[Mount]:
    """Return mounts for the certificates and wheel directories that pip's settings name."""
    words = re.findall(r"(?:^|[\s=]|file://)(/[^\s/]\S*)", "\n".join(texts))
    # A local index has its files beside its simple/ directory.
    paths = sorted({re.sub(r"/simple/?$", "", unquote(word)) for word in words})
    return [Mount(Path(path), path) for path in paths if _is_mountable(Path(path))]


def _is_mountable(path: Path) -> bool:
    """Tell whether a host path exists, and mounting it would not hide an image's /usr or /tmp."""
    is_own = len(path.parts) > 2 or (not hides_system_files(path) and path != Path("/tmp"))
    return is_own and os.path.exists(path)
