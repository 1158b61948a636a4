"""What a recipe's lock says of its SDKs: every file that a build takes from outside, by hash."""

import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field, field_serializer

from hipship.config.fields import DebianName
from hipship.config.lock import RecipeLock, find_lock, out_of_date
from hipship.config.sdks import SdkSpec
from hipship.runtime.container import ImageLock
from hipship.util.documents import Stored
from hipship.util.downloads import PinnedFile
from hipship.util.errors import BadInputError
from hipship.util.files import digest_of
from hipship.util.secrets import without_credentials


class DebianPackage(PinnedFile):
    name: DebianName
    version: str


class RootLock(Stored):
    """The packages of one Debian root, and the request that they answer."""

    spec: SdkSpec
    extras: list[str]
    suites: list[str]
    packages: list[DebianPackage]

    @property
    def digest(self) -> str:
        return digest_of(sorted(package.sha256 for package in self.packages))

    def serves(self, spec: SdkSpec, extras: Sequence[str]) -> bool:
        same_sdk = self.spec.rocm == spec.rocm and set(self.spec.packages) == set(spec.packages)
        return same_sdk and set(extras) <= set(self.extras)


class WheelRequest(Stored):
    requires: list[str]
    # None for the SDK's own Python.
    python: str | None = None
    # By package, the one index that it comes from.
    indexes: dict[str, str] = {}
    # The same for packages that only a dependency could bring. Most requests need none of them.
    indexes_of_others: dict[str, str] = Field(default={}, exclude=True)
    # Only `--axis` names this Python, so no lock need have it.
    is_python_extra: bool = Field(default=False, exclude=True)

    @field_serializer("requires")
    def _stored_requires(self, requires: list[str]) -> list[str]:
        return [re.sub(r"\S+", lambda word: without_credentials(word[0]), r) for r in requires]

    @field_serializer("indexes")
    def _without_credentials(self, indexes: dict[str, str]) -> dict[str, str]:
        return {name: without_credentials(url) for name, url in indexes.items()}

    @property
    def question(self) -> list[object]:
        requires = self._stored_requires(self.requires)
        return [requires, self.python, self._without_credentials(self.indexes)]


class WheelSet(WheelRequest):
    """Python packages, and the request that they answer."""

    files: list[PinnedFile]
    # conda-forge's packages of that Python.
    interpreter: list[PinnedFile] = []


class SdkLock(Stored):
    """A local SDK has neither a root nor an image."""

    root: RootLock | None
    image: ImageLock | None = None
    # Only where Debian's packages are left free: the SDK's Python on the day of the lock.
    python: str | None = None
    sysroot: list[PinnedFile] = []
    wheels: list[WheelSet] = []

    @property
    def leaves_debian_free(self) -> bool:
        return self.python is not None

    def wheels_for(self, request: WheelRequest) -> WheelSet | None:
        for wheels in self.wheels:
            if wheels.question == request.question:
                # Only the request has all the indexes, and their credentials.
                return wheels.model_copy(update=dict(request))
        return None

    def versions_for(self, request: WheelRequest) -> WheelSet | None:
        """Return the packages that are locked for the same requirements, with any Python."""
        for wheels in self.wheels:
            if wheels.model_copy(update={"python": request.python}).question == request.question:
                return wheels.model_copy(update={"interpreter": []})
        return None


class LockFile(RecipeLock):
    sdks: dict[str, SdkLock]

    @property
    def with_free_debian(self) -> list[SdkLock]:
        return [sdk for sdk in self.sdks.values() if sdk.leaves_debian_free]


def read_lock(directory: Path) -> LockFile:
    return find_lock(directory, LockFile) or LockFile(sdks={})


def stale_lock(sdk: str, what: str) -> BadInputError:
    return out_of_date(f"for SDK {sdk} it does not cover {what}")
