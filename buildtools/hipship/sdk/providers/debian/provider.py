"""The `debian` provider: installs and finds Debian roots in the cache."""

import fcntl
from functools import partial
from pathlib import Path

from hipship.config.sdks import SdkSpec
from hipship.sdk.inventory import cached_directories
from hipship.sdk.lock import RootLock
from hipship.sdk.providers.debian import bootstrap
from hipship.sdk.providers.debian.apt import TOOLS, download_debs, find_root
from hipship.sdk.providers.debian.bootstrap import share_files
from hipship.sdk.providers.debian.root import RECORD_NAME, DebianSdk, RootRecord
from hipship.util import progress
from hipship.util.cache import Cache, hold
from hipship.util.documents import write_document
from hipship.util.downloads import DownloadStore
from hipship.util.errors import StepFailedError


def installed_sdks(cache: Cache, name: str | None = None) -> list[DebianSdk]:
    """The newest first. One name has a root for each lock that was installed."""
    directories = cached_directories(cache, name)
    return [
        DebianSdk.open(directory) for directory in directories if directory.parent.name == "sdks"
    ]


def find_installed(
    cache: Cache, name: str, spec: SdkSpec, extras: list[str], locked: RootLock | None
) -> DebianSdk | None:
    """The locked root. With no lock, the root with the fewest packages of other recipes."""
    if locked:
        directory = cache.root / "sdks" / _directory_name(name, locked)
        return DebianSdk(directory, name, locked) if directory.exists() else None
    fitting = [
        sdk
        for sdk in installed_sdks(cache, name)
        # A root that an earlier hipship made may lack the tools of a newer format.
        if sdk.lock.serves(spec, extras) and set(TOOLS) <= {each.name for each in sdk.lock.packages}
    ]
    return min(fitting, key=lambda sdk: len(sdk.lock.extras), default=None)


def ensure_sdk(
    cache: Cache, name: str, spec: SdkSpec, extras: list[str], locked: RootLock | None
) -> DebianSdk:
    sdk = find_installed(cache, name, spec, extras, locked)
    if sdk is None:
        bootstrap.require_tools()
        with cache.lock(f"install-{name}", waiting_for=f"installing SDK {name}"):
            sdk = find_installed(cache, name, spec, extras, locked) or _install(
                cache, name, locked or find_root(cache, name, spec, extras)
            )
    # Never closed: it keeps `sdk remove` away for as long as this process lives.
    hold(sdk.directory, fcntl.LOCK_SH)
    return sdk


def _directory_name(name: str, lock: RootLock) -> str:
    return f"{name}-{lock.digest[:16]}"


def _install(cache: Cache, name: str, lock: RootLock) -> DebianSdk:
    store = DownloadStore(cache)

    def fill(directory: Path) -> None:
        store.fetch(f"download SDK {name}", lock.packages, partial(download_debs, lock.spec.rocm))
        with progress.step(f"install SDK {name} from {' + '.join(lock.suites)}"):
            bootstrap.make_root(directory, lock, store, cache.new_log(f"sdk-{name}"))
            found = DebianSdk(directory, name, lock).rocm
            if found != lock.spec.rocm:
                raise StepFailedError(
                    f"SDK {name} should be ROCm {lock.spec.rocm}, but its packages hold {found}"
                )
            share_files(directory / "root", [each / "root" for each in cached_directories(cache)])
        write_document(directory / RECORD_NAME, RootRecord(name=name, lock=lock))

    return DebianSdk(cache.entry("sdks", _directory_name(name, lock), fill), name, lock)
