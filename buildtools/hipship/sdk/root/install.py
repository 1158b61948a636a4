"""Makes root file systems from downloaded packages, with no network: anew, or from another root.

Every root is a whole directory tree, which needs no mount and outlives the one that it was made
from. Roots cost little disk because they share their packages' files through hard links. That is
safe since dpkg replaces a file by renaming another over it, and nothing else writes to a root.
"""

import filecmp
import fnmatch
import os
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from hipship.rocm.installation import MULTIARCH
from hipship.rocm.libraries import kernel_directory_of, rocm_libraries
from hipship.sdk.lock import DebianPackage
from hipship.sdk.root.archive import NO_HOST_SETTINGS, index_of
from hipship.util import namespaces, process
from hipship.util.downloads import DownloadStore
from hipship.util.errors import failure

# The directory is mounted on /tmp, since apt and dpkg fail on spaces and on a private home.
_SCRIPT = """
umask 022
mount --bind "$1" /tmp
shift
[ -d /tmp/root ] || mmdebstrap --mode=root --variant=essential --skip=output/dev \\
    --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \\
    --aptopt='APT::Sandbox::User "root"' \\
    '' /tmp/root 'deb [trusted=yes] copy:/tmp/packages ./'
cd /tmp/root
mount --rbind /dev dev
mount --rbind /proc proc
mount --bind ../packages mnt
printf '#!/bin/sh\\nexit 101\\n' > usr/sbin/policy-rc.d
chmod +x usr/sbin/policy-rc.d
export APT_CONFIG=/tmp/packages/apt.conf DEBIAN_FRONTEND=noninteractive LC_ALL=C.UTF-8
export DEBCONF_NONINTERACTIVE_SEEN=true
mkdir -p mnt/lists/partial mnt/archives/partial
echo 'deb [trusted=yes] file:/tmp/root/mnt ./' > mnt/sources.list
apt-get --quiet update
apt-get --quiet --yes --no-remove install "$@"
rm usr/sbin/policy-rc.d
# The user must own it all, to mount an overlay on it and to delete it.
find . \\( -path ./dev -o -path ./proc \\) -prune -o \\
    \\( ! -uid 0 -o ! -gid 0 \\) -exec chown -h 0:0 {} +
"""
_APT_IN_ROOT = """
Dir::Etc { sourcelist "/tmp/packages/sources.list"; sourceparts "/dev/null"; };
Dir::Etc { preferences "/dev/null"; preferencesparts "/dev/null"; };
Dir::State "/tmp/packages";
Dir::State::status "/tmp/root/var/lib/dpkg/status";
Dir::Cache "/tmp/packages";
Dir::Log "/tmp/packages";
APT { Architecture "amd64"; Architectures "amd64"; Install-Recommends "false"; };
APT::Sandbox::User "root";
DPkg { Chroot-Directory "/tmp/root"; Use-Pty "false"; Options:: "--force-unsafe-io"; };
"""
_DPKG_INFO = "var/lib/dpkg/info"
# Smaller files are most of a root's files, but only a twentieth of its size.
_MIN_SHARED_SIZE = 16 << 10


def require_tools() -> None:
    """Raise unless this machine can bootstrap Debian. Call this before the long download."""
    process.find_program("mmdebstrap")
    process.find_program("dpkg-deb")
    namespaces.chroot_prefix()


def make_root(
    directory: Path,
    packages: Sequence[DebianPackage],
    store: DownloadStore,
    log: Path,
    parent: Path | None = None,
) -> None:
    """Install packages in `directory`/root, without kernel data: anew, or in a copy of `parent`.

    apt may trust the unsigned local repository of them, because `store` has checked each hash.
    """
    if parent:
        _clone(parent, directory / "root")
    if not packages:
        return
    repository = directory / "packages"
    repository.mkdir()
    for package in packages:
        _link_or_copy(store.path_of(package), repository / f"{package.sha256}.deb")
    (repository / "Packages").write_bytes(index_of(packages, store))
    settings = NO_HOST_SETTINGS + _APT_IN_ROOT
    for pattern in _kernel_patterns():
        settings += f'DPkg::Options:: "--path-exclude={pattern}";\n'
    (repository / "apt.conf").write_text(settings)
    clean = ["env", "--ignore-environment", "--chdir=/", f"PATH={os.environ['PATH']}:/usr/sbin"]
    script = ["sh", "-euc", _SCRIPT, "sh", str(directory), *(package.name for package in packages)]
    result = process.run([*namespaces.chroot_prefix(), *clean, *script], log=log)
    if not result.ok:
        raise failure("installing the packages", result.output, log)
    namespaces.remove_tree(repository)


def _clone(source: Path, target: Path) -> None:
    """Copy a root, with hard links for the files that no package's script may edit in place."""
    owned = {name for _, names in files_by_package(source) for name in names}

    def copy(file: str, to: str) -> None:
        name = file.removeprefix(str(source))
        is_static = name in owned and name.startswith(("/usr/", "/opt/"))
        if is_static or name.endswith(".pyc") or name.startswith(f"/{_DPKG_INFO}/"):
            _link_or_copy(Path(file), Path(to))
        # Not a device: mmdebstrap makes some when root runs it, and /dev/zero has no end.
        elif os.path.isfile(file):
            shutil.copy2(file, to)

    shutil.copytree(source, target, symlinks=True, copy_function=copy)


def _link_or_copy(file: Path, target: Path) -> None:
    try:
        os.link(file, target, follow_symlinks=False)
    except OSError:
        shutil.copy2(file, target, follow_symlinks=False)


def files_by_package(root: Path, pattern: str = "*") -> Iterator[tuple[str, list[str]]]:
    """Yield installed packages' names and paths. dpkg also lists those that it left out."""
    for listing in root.glob(f"{_DPKG_INFO}/{pattern}.list"):
        yield listing.stem.partition(":")[0], os.fsdecode(listing.read_bytes()).splitlines()


def _kernel_patterns() -> list[str]:
    """Return dpkg's patterns for the kernel data of ROCm's libraries. A * also matches a /."""
    names = sorted(set(filter(None, map(kernel_directory_of, rocm_libraries()))))
    places = (f"/usr/lib/{MULTIARCH}", "/opt/rocm*/lib")
    return [f"{place}/{name}/*" for place in places for name in names]


def kernel_files(root: Path) -> dict[str, list[str]]:
    """Return the kernel data that `make_root` leaves out, as paths by the package that has them."""
    is_kernel_data = re.compile("|".join(map(fnmatch.translate, _kernel_patterns()))).match
    found = {name: list(filter(is_kernel_data, paths)) for name, paths in files_by_package(root)}
    return {name: paths for name, paths in found.items() if paths}


def unpack(deb: Path, paths: Sequence[str], directory: Path) -> None:
    """Unpack some of a .deb's files and directories, given by their absolute paths."""
    wanted = directory / "wanted"
    wanted.write_bytes(os.fsencode("".join(f".{path}\0" for path in paths)))
    tar = 'tar --extract --no-same-owner --no-recursion --null -C "$1" --files-from="$1/wanted"'
    script = f'umask 022; dpkg-deb --fsys-tarfile "$0" | {tar}'
    result = process.run(["bash", "-o", "pipefail", "-c", script, deb, directory])
    if not result.ok:
        raise failure("unpacking kernel data", result.output)
    wanted.unlink()


def link_into(root: Path, unpacked: Path) -> None:
    """Give a root those of a directory's files that it lacks."""
    for file in sorted(unpacked.rglob("*")):
        target = root / file.relative_to(unpacked)
        if os.path.lexists(target):
            continue
        if file.is_dir() and not file.is_symlink():
            target.mkdir()
            target.chmod(0o755)
        else:
            _link_or_copy(file, target)


def share_files(root: Path, others: Sequence[Path]) -> None:
    """Hard-link a root's own files to identical files in other roots, to save disk space."""
    if not others:
        return
    for directory, _, names in (*os.walk(root / "usr"), *os.walk(root / "opt")):
        process.check_cancelled()
        for file in (Path(directory, name) for name in names):
            own = file.lstat()
            if stat.S_ISREG(own.st_mode) and own.st_size >= _MIN_SHARED_SIZE and own.st_nlink == 1:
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
