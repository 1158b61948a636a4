"""Resolves RPMs for RHEL 8 with the real dnf, against AlmaLinux or a stand-in for it."""

import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from replica import make_dnf_repository, provides_of

ALMALINUX = {
    name: f"https://repo.almalinux.org/almalinux/8/{name}/x86_64/os"
    for name in ("BaseOS", "AppStream", "PowerTools")
}

# The newest symbol versions of RHEL 8's glibc 2.28 and GCC 8.
_NEWEST = {"GLIBC": (2, 28), "GLIBCXX": (3, 4, 25), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)}
_LIBRARIES = {
    "glibc": [
        *("ld-linux-x86-64.so.2", "libc.so.6", "libm.so.6"),
        *("libdl.so.2", "libpthread.so.0", "librt.so.1"),
    ],
    "libstdc++": ["libstdc++.so.6"],
    "libgcc": ["libgcc_s.so.1"],
}
_PROVIDES = {
    "glibc": ["rtld(GNU_HASH)", "/sbin/ldconfig"],
    "bash": ["/bin/sh"],
    "openblas": ["libopenblas.so.0()(64bit)"],
    "pkgconf-pkg-config": ["/usr/bin/pkg-config"],
    "python3.11": ["python(abi) = 3.11", "/usr/bin/python3.11"],
    "python3.12": ["python(abi) = 3.12", "/usr/bin/python3.12"],
}
_DNF_CONFIG = """\
[main]
reposdir=/dev/null
module_platform_id=platform:el8
skip_if_unavailable=false
"""


def make_stand_in(directory: Path) -> None:
    """Make a repository of empty RPMs that provide what a few of RHEL 8's do.

    A library keeps its old symbol versions, so these are the host's, without the newer ones.
    """
    provides = {name: list(names) for name, names in _PROVIDES.items()}
    for package, libraries in _LIBRARIES.items():
        files = [Path("/lib/x86_64-linux-gnu", name).resolve() for name in libraries]
        provides.setdefault(package, []).extend(filter(_is_in_rhel_8, provides_of(files)))
    preambles = {key: [f"Provides: {name}" for name in names] for key, names in provides.items()}
    make_dnf_repository(directory, "1", "1.el8", preambles)


def _is_in_rhel_8(capability: str) -> bool:
    if symbol := re.search(r"\(([A-Z]+)_([\d.]+)\)", capability):
        return tuple(map(int, symbol[2].split("."))) <= _NEWEST[symbol[1]]
    return "()" in capability


def resolve(rpms: Sequence[Path], repositories: Mapping[str, str], scratch: Path) -> str:
    """Return what dnf prints when it plans to install RPMs in an empty system."""
    config = scratch / "dnf.conf"
    scratch.mkdir(exist_ok=True)
    config.write_text(_DNF_CONFIG)
    command = ["env", "LC_ALL=C.UTF-8", "unshare", "--map-root-user", "dnf", "--assumeno"]
    command += ["--noplugins", f"--config={config}", f"--installroot={scratch}", "--releasever=8"]
    command += [f"--repofrompath={name},{url}" for name, url in repositories.items()]
    command += ["install", *map(str, rpms)]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return result.stdout
