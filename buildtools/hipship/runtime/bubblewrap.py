"""A throw-away, writable view of an SDK, to install artifacts in."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from hipship.runtime.base import Root, Sandbox
from hipship.sdk.base import Sdk
from hipship.util import namespaces, process
from hipship.util.cache import Cache
from hipship.util.errors import failure

# Relative names, because mount options can't hold a path with a comma or a colon.
_MOUNT = (
    'cd "$0" && mount -t overlay overlay '
    '-o lowerdir={},upperdir=upper,workdir=work,userxattr view && exec "$@"'
)


def can_overlay(cache: Cache, sdk: Sdk) -> bool:
    if isinstance(sdk.root, Root):
        return True
    with cache.scratch() as scratch:
        return process.run([*_overlay(scratch, lower=sdk.root), "true"]).ok


@contextmanager
def throwaway_view(cache: Cache, sdk: Sdk, log: Path | None) -> Iterator[Sandbox]:
    """An overlay, or a copy where the cache's file system takes none, as in most containers."""
    if isinstance(sdk.root, Root):
        with sdk.root.throwaway() as root:
            yield Sandbox(root, log=log, writable=True)
        return
    with cache.scratch() as scratch:
        prefix = _overlay(scratch, lower=sdk.root)
        if not process.run([*prefix, "true"]).ok:
            prefix = []
            copy = process.run(["cp", "-aT", "--reflink=auto", sdk.root, scratch / "view"])
            if not copy.ok:
                raise failure(f"copying SDK {sdk.name}", copy.output)
        yield Sandbox(scratch / "view", log=log, writable=True, prefix=prefix)


@contextmanager
def layer_over(cache: Cache, view: Sandbox) -> Iterator[Sandbox]:
    """What was installed in `view`, for one of several users. They all share a copied view."""
    if isinstance(view.root, Root) or not view.prefix:
        yield view
        return
    with cache.scratch() as scratch:
        below = view.root.parent
        prefix = _overlay(scratch, installed=below / "upper", lower=below / "lower")
        yield replace(view, root=scratch / "view", prefix=prefix)


def _overlay(scratch: Path, **layers: Path) -> list[str]:
    """The prefix that mounts the layers, the topmost first, on `view` in the scratch folder."""
    for name in ("upper", "work", "view"):
        (scratch / name).mkdir()
    for name, directory in layers.items():
        (scratch / name).symlink_to(directory)
    as_root = [] if namespaces.is_root() else ["--map-root-user"]
    mount = _MOUNT.format(":".join(layers))
    return ["unshare", *as_root, "--mount", "sh", "-c", mount, str(scratch)]
