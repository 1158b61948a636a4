"""Where Debian's packages come from, and downloading them with the host's own apt."""

import functools
import platform
import re
from pathlib import Path
from urllib.parse import quote

from hipship.base import process, settings
from hipship.base.diagnose import failure
from hipship.base.errors import MachineError
from hipship.base.store import PinnedFile

# Otherwise root's downloads run as `_apt`, who can't write to the cache.
KEEP_USER = ("-o", "APT::Sandbox::User=root")


@functools.cache
def debian_mirror() -> str:
    return settings.debian_mirror() or _host_mirror() or _mmdebstrap_mirror()


def _host_mirror() -> str | None:
    queries = [["Origin: Debian", "Label: Debian"]]
    system = platform.freedesktop_os_release()
    if system.get("ID") == "debian" and "VERSION_CODENAME" in system:
        # Before the first `apt-get update`, only the suite's name tells Debian from others.
        queries.append(["--no-release-info", f"Release: {system['VERSION_CODENAME']}"])
    for query in queries:
        command = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Component: main", *query]
        for uri in process.run(command).stdout.split():
            if uri.startswith("mirror+file:"):
                listed = Path(uri.removeprefix("mirror+file:")).read_text()
                uri = next(iter(re.findall(r"^[^#\s]+", listed, re.MULTILINE)), "")
            if uri and not uri.startswith("cdrom:"):
                return uri.rstrip("/")
    return None


def _mmdebstrap_mirror() -> str:
    trial = ["--dry-run", "--debug", "--mode=chrootless", "--variant=custom", "--skip=update"]
    result = process.run(["mmdebstrap", *trial, "unstable", "/dev/null"])
    if source := re.search(r"\bdeb (?:\[.*\] )?(\S+) unstable main", result.output):
        return source[1]
    raise MachineError("found no Debian mirror", "Set HIPSHIP_DEBIAN_MIRROR to the URL of one.")


def download_deb(file: PinnedFile, target: Path) -> None:
    """From the mirror, else from the snapshot. apt brings the host's proxies and credentials."""
    for archive in filter(None, (debian_mirror(), settings.debian_snapshot())):
        url = f"{re.sub('^file:', 'copy:', archive)}/{quote(file.path)}"
        options = [*KEEP_USER, "-o", "Acquire::Retries=0"]
        result = process.run(["/usr/lib/apt/apt-helper", *options, "download-file", url, target])
        if result.ok:
            return
    raise failure(
        f"the download of {file.filename}",
        result.stderr,
        remedy="Run again to go on from here. If Debian has dropped a locked package, set "
        "HIPSHIP_DEBIAN_SNAPSHOT to an archive of the lock's date, or run "
        "`hipship sdk lock --update`.",
    )
