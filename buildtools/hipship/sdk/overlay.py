"""A throw-away, writable view of an SDK, to install artifacts in."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hipship.base import namespaces, process
from hipship.base.cache import Cache
from hipship.base.diagnose import failure
from hipship.sdk.installed import Sdk
from hipship.sdk.sandbox import Sandbox

# Relative names, because mount options can't hold a path with a comma or a colon.
_MOUNT = (
    'cd "$0" && mount -t overlay overlay '
    '-o lowerdir=lower,upperdir=upper,workdir=work,userxattr view && exec "$@"'
)


@contextmanager
def throwaway_view(cache: Cache, sdk: Sdk, log: Path | None) -> Iterator[Sandbox]:
    """An overlay, or a copy where the cache's file system takes none, as in most containers."""
    with cache.scratch() as scratch:
        for name in ("upper", "work", "view"):
            (scratch / name).mkdir()
        (scratch / "lower").symlink_to(sdk.root)
        as_root = [] if namespaces.is_root() else ["--map-root-user"]
        prefix = ["unshare", *as_root, "--mount", "sh", "-c", _MOUNT, str(scratch)]
        if not process.run([*prefix, "true"]).ok:
            prefix = []
            copy = process.run(["cp", "-aT", "--reflink=auto", sdk.root, scratch / "view"])
            if not copy.ok:
                raise failure(f"copying SDK {sdk.name}", copy.output)
        yield Sandbox(scratch / "view", log=log, writable=True, prefix=prefix)
