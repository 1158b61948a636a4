"""Where Debian's packages come from, and downloading them with the host's own apt."""

import functools
import platform
import re
from collections.abc import Mapping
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


def download_debs(targets: Mapping[PinnedFile, Path]) -> None:
    """From the mirror, else from the snapshot. apt brings the host's proxies and credentials."""
    missing = dict(targets)
    for archive in filter(None, (debian_mirror(), settings.debian_snapshot())):
        command: list[str | Path] = ["/usr/lib/apt/apt-helper", *KEEP_USER]
        command += ["-o", "Acquire::Retries=0", "download-file"]
        for file, path in missing.items():
            url = f"{re.sub('^file:', 'copy:', archive)}/{quote(file.path)}"
            command += [url, path, f"SHA256:{file.sha256}"]
        result = process.run(command)
        for path in missing.values():
            path.with_suffix(".FAILED").unlink(missing_ok=True)
        missing = {
            file: path
            for file, path in missing.items()
            if not path.exists() or path.stat().st_size != file.size
        }
        if not missing:
            return
    raise failure(
        f"the download of {next(iter(missing)).filename}",
        result.stderr,
        remedy="Run again to go on from here. If Debian has dropped a locked package, set "
        "HIPSHIP_DEBIAN_SNAPSHOT to an archive of the lock's date, or run "
        "`hipship sdk lock --update`.",
    )
