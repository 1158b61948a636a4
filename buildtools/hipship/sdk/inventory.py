"""The SDKs in the cache. One name can have several, which their ids tell apart."""

import fcntl
import os
from pathlib import Path

from hipship.sdk.base import Sdk
from hipship.sdk.providers import image
from hipship.sdk.providers.debian.root import DebianSdk
from hipship.sdk.providers.image import ImageSdk
from hipship.util.cache import Cache, hold
from hipship.util.errors import StepFailedError


def cached_directories(cache: Cache, name_or_id: str | None = None) -> list[Path]:
    """The newest first."""
    directories = [*cache.root.glob("sdks/*/"), *cache.root.glob(f"{image.KIND}/*/")]
    fitting = [each for each in directories if name_or_id in (None, *names_of(each))]
    return sorted(fitting, key=lambda directory: -directory.stat().st_mtime)


def names_of(directory: Path) -> tuple[str, str]:
    """Its name, and its id."""
    name, _, digest = directory.name.rpartition("-")
    return name, f"{name}@{digest[:8]}"


def id_of(sdk: Sdk) -> str:
    return names_of(sdk.directory)[1] if isinstance(sdk, DebianSdk | ImageSdk) else sdk.name


def open_cached(cache: Cache, directory: Path) -> DebianSdk | ImageSdk:
    is_image = directory.parent.name == image.KIND
    return ImageSdk.open(cache, directory) if is_image else DebianSdk.open(directory)


def use_cached(cache: Cache, directory: Path) -> Sdk:
    # Never closed: it keeps `sdk remove` away for as long as this process lives.
    hold(directory, fcntl.LOCK_SH)
    return open_cached(cache, directory)


def remove_cached(cache: Cache, directory: Path) -> None:
    """A root's packages stay in the store, for locks that name them."""
    try:
        claim = hold(directory, fcntl.LOCK_EX)
    except BlockingIOError:
        name = names_of(directory)[0]
        raise StepFailedError(f"another run uses SDK {name}", "Wait until it ends.") from None
    try:
        if directory.parent.name == image.KIND:
            image.remove_setup(ImageSdk.open(cache, directory))
        cache.discard(directory)
    finally:
        os.close(claim)
