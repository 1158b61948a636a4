"""Makes a Debian root file system from locked packages, with mmdebstrap and no network."""

import filecmp
import os
import shutil
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hipship.sdk.lock import RootLock
from hipship.util import namespaces, process
from hipship.util.downloads import DownloadStore
from hipship.util.errors import failure

# The directory is mounted on /tmp, since apt and dpkg fail on spaces and on a private home.
_SCRIPT = """
mount --bind "$1" /tmp
mmdebstrap --mode=root --variant=essential --include="$2" --skip=output/dev \\
    --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \\
    --aptopt='APT::Sandbox::User "root"' \\
    '' /tmp/root 'deb [trusted=yes] copy:/tmp/packages ./'
# The user must own it all, to mount an overlay on it and to delete it.
chown -hR 0:0 /tmp/root
"""
# Smaller files are most of a root's files, but only a twentieth of its size.
_MIN_SHARED_SIZE = 16 << 10


def require_tools() -> None:
    """Raise unless this machine can bootstrap Debian. Call this before the long download."""
    process.find_program("mmdebstrap")
    process.find_program("dpkg-deb")
    namespaces.chroot_prefix()


def make_root(directory: Path, lock: RootLock, store: DownloadStore, log: Path) -> None:
    """Bootstrap a Debian system in `directory`/root from a lock's downloaded packages.

    apt may trust the unsigned local repository of them, because `store` has checked each hash.
    """
    _write_repository(directory / "packages", lock, store)
    clean = ["env", "--ignore-environment", "--chdir=/", f"PATH={os.environ['PATH']}:/usr/sbin"]
    names = ",".join(package.name for package in lock.packages)
    script = ["sh", "-euc", _SCRIPT, "sh", str(directory), names]
    result = process.run([*namespaces.chroot_prefix(), *clean, *script], log=log)
    if not result.ok:
        raise failure("mmdebstrap", result.output, log)
    shutil.rmtree(directory / "packages")


def _write_repository(directory: Path, lock: RootLock, store: DownloadStore) -> None:
    directory.mkdir()
    stanzas = []
    for package in lock.packages:
        file = directory / f"{package.sha256}.deb"
        try:
            file.hardlink_to(store.path_of(package))
        except OSError:
            shutil.copyfile(store.path_of(package), file)
        control = process.run(["dpkg-deb", "--field", file])
        if not control.ok:
            raise failure(f"reading {package.filename}", control.output)
        stanzas.append(
            f"{control.stdout.strip()}\nFilename: ./{file.name}\n"
            f"Size: {package.size}\nSHA256: {package.sha256}\n"
        )
    (directory / "Packages").write_bytes(os.fsencode("\n".join(stanzas)))


def share_files(root: Path, others: Sequence[Path]) -> None:
    """Hard-link an SDK's files to identical files in other SDKs' roots, to save disk space.

    This is safe because nothing writes to a root: an overlay copies a file before changing it.
    """
    if not others:
        return
    for directory, _, names in os.walk(root / "usr"):
        process.check_cancelled()
        for file in (Path(directory, name) for name in names):
            own = file.lstat()
            if stat.S_ISREG(own.st_mode) and own.st_size >= _MIN_SHARED_SIZE:
                _link_to_twin(file, own, [other / file.relative_to(root) for other in others])


def _link_to_twin(file: Path, own: os.stat_result, twins: Sequence[Path]) -> None:
    for twin in twins:
        # The other root may lack it, or be removed meanwhile.
        with suppress(OSError):
            if _identity(twin.lstat()) == _identity(own) and filecmp.cmp(file, twin, shallow=False):
                link = file.with_name(".hipship-link")
                link.hardlink_to(twin)
                link.replace(file)
                return


def _identity(file: os.stat_result) -> tuple[int, ...]:
    return file.st_mode, file.st_size, file.st_mtime_ns, file.st_uid
