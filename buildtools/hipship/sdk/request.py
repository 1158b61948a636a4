"""An SDK and the downloads that go with it: from the lock if there is one, else the newest."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hipship.config.cells import is_cuda
from hipship.config.loader import Recipe
from hipship.config.overrides import packages_for
from hipship.config.sdks import SdkSpec, builtin_sdks
from hipship.python_env.packages import resolve_wheels
from hipship.python_env.sysroot import default_sysroot
from hipship.sdk.base import Sdk
from hipship.sdk.lock import SdkLock, WheelRequest, WheelSet, read_lock, stale_lock
from hipship.sdk.providers import image
from hipship.sdk.providers.cuda import CudaSdk, find_toolkit
from hipship.sdk.providers.debian import provider
from hipship.sdk.providers.debian.apt import find_root
from hipship.sdk.providers.installations import require_tools
from hipship.sdk.providers.local import LocalSdk
from hipship.util.cache import Cache
from hipship.util.downloads import PinnedFile


@dataclass(frozen=True)
class Toolbox:
    cache: Cache
    sdk: Sdk
    locked: SdkLock | None = None
    # For an SDK that the lock does not name: those whose versions of Python packages it takes.
    locked_peers: Sequence[SdkLock] = ()

    def sysroot(self) -> list[PinnedFile]:
        return (self.locked and self.locked.sysroot) or default_sysroot()

    def wheels(self, request: WheelRequest) -> WheelSet:
        if wheels := self.pinned_wheels(request):
            return wheels
        if request.is_python_extra:
            locks = [self.locked] if self.locked else self.locked_peers
            like = next(filter(None, (lock.versions_for(request) for lock in locks)), None)
            if like or not request.requires:
                return resolve_wheels(self.cache, self.sdk, request, like=like)
        if self.locked is None or not (request.requires or request.python):
            return resolve_wheels(self.cache, self.sdk, request)
        wanted = [*request.requires, *request.indexes.values()]
        python = f"Python {request.python} with" if request.python else "the Python requirements"
        raise stale_lock(self.sdk.name, f"{python} {', '.join(wanted) or 'no packages'}")

    def pinned_wheels(self, request: WheelRequest) -> WheelSet | None:
        """Return the locked files, or the same versions' if those files are another Python's."""
        if self.locked:
            wheels = self.locked.wheels_for(request)
            if not wheels or wheels.python or self.locked.python in (None, self.sdk.python_version):
                return wheels
            return resolve_wheels(self.cache, self.sdk, request, like=wheels)
        peers = sorted(self.locked_peers, key=lambda peer: peer.python != self.sdk.python_version)
        for peer in peers:
            if wheels := peer.wheels_for(request):
                return resolve_wheels(self.cache, self.sdk, request, like=wheels)
        return None


@dataclass(frozen=True)
class SdkRequest:
    """One SDK as a recipe, and its lock, want it."""

    name: str
    spec: SdkSpec
    extras: list[str]
    locked: SdkLock | None = None
    locked_peers: Sequence[SdkLock] = ()

    @classmethod
    def of(cls, recipe: Recipe | None, name: str) -> "SdkRequest":
        if is_cuda(name):
            return cls(name, builtin_sdks()["local"], [])
        if recipe is None:
            return cls(name, builtin_sdks()[name], [])
        lock = read_lock(recipe.directory)
        spec = recipe.sdks[name]
        if spec.provider == "local" and spec.path:
            path = recipe.directory / os.path.expanduser(spec.path)
            spec = spec.model_copy(update={"path": str(path)})
        wanted = packages_for(recipe.config, name, spec.rocm)
        extras = [package for package in wanted if package not in spec.packages]
        peers = lock.with_free_debian if spec.provider == "debian" else []
        return cls(name, spec, extras, lock.sdks.get(name), peers)

    def find(self, cache: Cache) -> Toolbox | None:
        """Installs nothing."""
        sdk: Sdk | None
        if self.spec.provider == "local":
            sdk = self.install(cache).sdk
        elif self.spec.provider == "image":
            sdk = image.find_image(cache, self.name, self.spec, self.extras, self._lock().image)
        else:
            sdk = provider.find_installed(
                cache, self.name, self.spec, self.extras, self._lock().root
            )
        return Toolbox(cache, sdk, self.locked, self.locked_peers) if sdk else None

    def install(self, cache: Cache, *, builds: bool = True) -> Toolbox:
        sdk: Sdk
        lock = self._lock()
        if is_cuda(self.name):
            sdk = CudaSdk(cache, self.name, self.spec, toolkit=find_toolkit(self.name))
        elif self.spec.provider == "local":
            sdk = LocalSdk(cache, self.name, self.spec, builds)
            if builds:
                require_tools(self.name, sdk.has, "Install that, and run again.")
        elif self.spec.provider == "image":
            sdk = image.ensure_image(cache, self.name, self.spec, self.extras, lock.image)
        else:
            sdk = provider.ensure_sdk(cache, self.name, self.spec, self.extras, lock.root)
        return Toolbox(cache, sdk, self.locked, self.locked_peers)

    def newest(self, cache: Cache) -> Sdk:
        """Whatever is locked or installed."""
        if self.spec.provider == "debian":
            root = find_root(cache, self.name, self.spec, self.extras)
            return provider.ensure_sdk(cache, self.name, self.spec, self.extras, root)
        if self.spec.provider == "image":
            image.update_image(self.spec)
        return replace(self, locked=None).install(cache).sdk

    @property
    def fits_its_lock(self) -> bool:
        root, pinned = (self.locked.root, self.locked.image) if self.locked else (None, None)
        if self.locked and self.locked.leaves_debian_free:
            return self.spec.provider == "debian"
        if self.spec.provider == "debian":
            return bool(root and root.serves(self.spec, self.extras))
        return not root and (pinned.reference if pinned else "") == self.spec.image

    def _lock(self) -> SdkLock:
        if self.locked and not self.fits_its_lock:
            is_debian = self.spec.provider == "debian"
            wanted = "ROCm version or Debian packages" if is_debian else "provider or image"
            raise stale_lock(self.name, f"the recipe's {wanted}")
        return self.locked or SdkLock(root=None)
