"""Times a newcomer's first wheel and each further layer of its SDK, beside a plain mmdebstrap."""

import argparse
import os
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from hipship.config.loader import load_recipe
from hipship.registry import FORMATS
from hipship.sdk.provider import SdkRequest
from hipship.sdk.root.archive import index_of
from hipship.sdk.root.provider import RootSdk
from hipship.util import namespaces, settings
from hipship.util.cache import Cache
from hipship.util.downloads import DownloadStore

HIPSHIP = (sys.executable, "-m", "hipship")
ARCH = "gfx1100"


def megabytes(directory: Path) -> int:
    """Return a directory's use of the disk, with hard links counted once."""
    return int(subprocess.check_output(["du", "-s", "--block-size=1MB", directory]).split()[0])


class Stopwatch:
    """Prints the time since its last row, and how much a directory has grown."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._size, self._started = directory, 0, time.monotonic()

    def row(self, label: str) -> None:
        seconds, size = time.monotonic() - self._started, megabytes(self._directory)
        print(f"  {label:48} {seconds:5.0f} s {size - self._size:6} MB", flush=True)
        self._size, self._started = size, time.monotonic()


def run(command: Sequence[str | Path], directory: Path) -> None:
    environment = {**os.environ, "HIPSHIP_CACHE": str(directory / "cache")}
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stdout[-4000:] + result.stderr[-4000:])


def measure(directory: Path, name: str) -> None:
    cache, watch = Cache(directory / "cache"), Stopwatch(directory)
    run([*HIPSHIP, "init", "hello", "--rocm", name, "--arch", ARCH], directory)
    run([*HIPSHIP, "build", "hello", "--format", "wheel"], directory)
    watch.row("init and the first wheel, from an empty cache")

    file = directory / "hello/hipship.toml"
    file.write_text(re.sub(r"(?m)^packages = \[", 'packages = ["git", ', file.read_text(), count=1))
    request = SdkRequest.of(load_recipe(file), name)
    sdk = request.install(cache)
    assert sdk.has("git")
    watch.row("git, added to build.packages")
    sdk = sdk.with_tools(FORMATS["deb"].tools)
    watch.row("the deb format's tools")
    sdk = sdk.with_kernels([ARCH])
    watch.row("the kernel data, for tests")

    assert isinstance(sdk, RootSdk)
    install_at_once(sdk, directory / "peer")
    watch.row("the peer: mmdebstrap of all these, with no download")


def install_at_once(sdk: RootSdk, directory: Path) -> None:
    """Make one root of an SDK's packages, as each change of them would take without layers."""
    store = DownloadStore(sdk.cache)
    (directory / "debs").mkdir(parents=True)
    for package in sdk.packages:
        (directory / "debs" / f"{package.sha256}.deb").hardlink_to(store.path_of(package))
    (directory / "debs/Packages").write_bytes(index_of(sdk.packages, store))
    script = """mount --bind "$0" /tmp; mmdebstrap --mode=root --variant=essential --include="$1" \
        --aptopt='APT::Sandbox::User "root"' '' /tmp/root 'deb [trusted=yes] copy:/tmp/debs ./'
        chown -hR 0:0 /tmp/root"""
    names = ",".join(sorted(sdk.lock.names))
    run([*namespaces.chroot_prefix(), "sh", "-ec", script, directory, names], directory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rocm", action="append", help="an SDK; by default 7.2")
    for name in parser.parse_args().rocm or ["7.2"]:
        print(f"SDK {name}")
        with Cache(settings.cache_directory()).scratch() as directory:
            measure(directory, name)


if __name__ == "__main__":
    main()
