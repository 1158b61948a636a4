"""Making a Debian root from locked packages, with mmdebstrap and no network."""

import os
import shutil
from pathlib import Path

from hipship.base import namespaces, process
from hipship.base.diagnose import failure
from hipship.base.store import DownloadStore
from hipship.sdk.lock import RootLock

# The folder is mounted on /tmp, so that neither spaces nor a private home trouble apt and dpkg.
_SCRIPT = """
mount --bind "$1" /tmp
mmdebstrap --mode=root --variant=essential --include="$2" --skip=output/dev \\
    --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \\
    --aptopt='APT::Sandbox::User "root"' \\
    '' /tmp/root 'deb [trusted=yes] copy:/tmp/packages ./'
# The user must own it all, to lay an overlay on it and to delete it.
chown -hR 0:0 /tmp/root
"""


def require_tools() -> None:
    """Fail before the download rather than after it."""
    process.tool("mmdebstrap")
    process.tool("dpkg-deb")
    namespaces.with_all_ids()


def make_root(directory: Path, lock: RootLock, store: DownloadStore, log: Path) -> None:
    """Writes `folder`/root. The repository is trusted because the store checked each hash."""
    _write_repository(directory / "packages", lock, store)
    clean = ["env", "--ignore-environment", "--chdir=/", f"PATH={os.environ['PATH']}:/usr/sbin"]
    names = ",".join(package.name for package in lock.packages)
    command: process.Command = [
        *namespaces.with_all_ids(),
        *clean,
        *("sh", "-euc", _SCRIPT, "sh", directory, names),
    ]
    result = process.run(command, log=log)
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
