"""An SDK of the `image` provider, and what the cache remembers of it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

import platformdirs

from hipship.base import process
from hipship.base.cache import Cache
from hipship.base.documents import Stored, read_document
from hipship.base.files import digest_of
from hipship.recipe.sdks import SdkSpec
from hipship.rocm.layout import Installation, Library
from hipship.sdk.container import Container
from hipship.sdk.engine import find_engine
from hipship.sdk.image_files import ImageInstallation
from hipship.sdk.installed import Sdk
from hipship.sdk.interpreter import Interpreter
from hipship.sdk.lock import ImageLock
from hipship.sdk.sandbox import Mount, Sandbox, place_for

RECORD_NAME = "image.json"
_HOME = "/hipship/home"
_PIP_VARIABLES = re.compile(r"PIP_\w+|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE")


class ImageRecord(Stored):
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
    python: Interpreter


@dataclass(frozen=True)
class ImageSdk(Sdk):
    provider = "image"

    cache: Cache
    directory: Path
    name: str
    record: ImageRecord

    @classmethod
    def open(cls, cache: Cache, directory: Path) -> "ImageSdk":
        record = read_document(directory / RECORD_NAME, ImageRecord, f"Delete {directory}.")
        return cls(cache, directory, record.name, record)

    @property
    def root(self) -> Container:
        return Container(find_engine(), self.record.id, self.record.env)

    @cached_property
    def installation(self) -> Installation:
        files = self.directory.resolve() / "files"
        return ImageInstallation(
            files / self.record.prefix.lstrip("/"), files, cache=self.cache, enter=lambda: self.root
        )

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

    @property
    def python_version(self) -> str:
        return self.record.python.version

    @property
    def python_id(self) -> str:
        return self.record.python.build

    @property
    def python_directories(self) -> dict[str, str]:
        return self.record.python.folders

    def libraries(self) -> dict[str, Library]:
        found = super().libraries().items()
        return {name: replace(it, path=str(self.inside(Path(it.path)))) for name, it in found}

    def has(self, program: str) -> bool:
        return program in self.record.programs

    def pip_download(
        self, directory: Path, arguments: Sequence[str], env: Mapping[str, str]
    ) -> process.CommandResult:
        names = [name for name in os.environ if _PIP_VARIABLES.match(name)]
        # By name alone, since an index's address may hold a password.
        root = replace(self.root, options=[f"--env={name}" for name in names])
        settings = _pip_settings()
        texts = [*arguments, *map(os.environ.__getitem__, names)]
        texts += [mount.host.read_text(errors="replace") for mount in settings]
        mounts = (*_named_files(texts), *settings, Mount(directory, str(directory), writable=True))
        pip = [
            "python3",
            "-m",
            "pip",
            "download",
            "--no-cache-dir",
            f"--dest={directory}",
            *arguments,
        ]
        return Sandbox(root, mounts, {"HOME": _HOME, **env}, network=True).capture(pip)


def _pip_settings() -> list[Mount]:
    places = {
        Path("/etc/pip.conf"): "/etc/pip.conf",
        Path.home() / ".pip/pip.conf": f"{_HOME}/.pip/pip.conf",
        platformdirs.user_config_path("pip") / "pip.conf": f"{_HOME}/.config/pip/pip.conf",
        Path.home() / ".netrc": f"{_HOME}/.netrc",
    }
    return [Mount(file, inside) for file, inside in places.items() if os.access(file, os.R_OK)]


def _named_files(texts: Sequence[str]) -> list[Mount]:
    """The certificates and the folders of wheels that pip's settings name."""
    words = re.findall(r"(?:^|[\s=]|file://)(/[^\s/]\S*)", "\n".join(texts))
    # An index in a folder has its files beside it.
    paths = sorted({re.sub(r"/simple/?$", "", unquote(word)) for word in words})
    return [Mount(Path(path), path) for path in paths if _is_mountable(Path(path))]


def _is_mountable(path: Path) -> bool:
    """Not a whole /usr or /tmp, which would hide the image's."""
    is_own = len(path.parts) > 2 or (place_for(path) == str(path) and path != Path("/tmp"))
    return is_own and os.path.exists(path)
