"""A clean Debian system with only apt, in which to install packages as a user would."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hipship.sdk.providers.debian import debian_mirror

# dpkg changes the owners of files, for which an ordinary user needs subordinate ids.
AS_ROOT = [] if os.geteuid() == 0 else ["unshare", "--map-auto", "--map-root-user", "--"]


def bootstrap(suite: str, tarball: Path) -> None:
    """Write a tarball of a minimal Debian that can use HTTPS repositories."""
    options = ["--quiet", "--variant=apt", "--include=ca-certificates,gpgv"]
    options += ["--keyring=/usr/share/keyrings/debian-archive-keyring.gpg"]
    options += ['--aptopt=APT::Sandbox::User "root"', "--dpkgopt=force-unsafe-io"]
    # The unshared user can't write to a private directory, so the tarball comes through a pipe.
    with tarball.open("wb") as stream:
        command = ["mmdebstrap", *options, suite, "-", debian_mirror()]
        subprocess.run(command, stdout=stream, cwd="/", check=True)


@dataclass(frozen=True)
class DebianRoot:
    directory: Path

    def unpack(self, tarball: Path) -> None:
        self.directory.mkdir()
        tar = ["tar", "--extract", "--exclude=./dev/*", f"--directory={self.directory}"]
        subprocess.run([*AS_ROOT, *tar, f"--file={tarball}"], check=True)

    def remove(self) -> None:
        subprocess.run([*AS_ROOT, "rm", "-rf", self.directory], check=True)

    def run(self, script: str, mounts: Mapping[str, Path] = {}) -> str:
        """Run a shell script with the host's network and an empty environment. Return its output.

        `mounts` has read-only directories of the host, by their paths in the root.
        """
        bwrap = ["bwrap", "--bind", str(self.directory), "/", "--dev", "/dev", "--proc", "/proc"]
        bwrap += ["--unshare-pid", "--die-with-parent", "--clearenv", "--chdir", "/"]
        bwrap += ["--setenv", "PATH", "/usr/sbin:/usr/bin:/sbin:/bin"]
        for inside, outside in mounts.items():
            bwrap += ["--ro-bind", str(outside), inside]
        command = [*AS_ROOT, *bwrap, "sh", "-euc", script]
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if result.returncode:
            raise RuntimeError(f"{script}\n{result.stdout[-2000:]}\n{result.stderr[-2000:]}")
        return result.stdout
