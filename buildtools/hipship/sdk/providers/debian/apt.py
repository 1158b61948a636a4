"""Finds a ROCm version in Debian's archive, and resolves and downloads its packages with apt."""

import functools
import os
import platform
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from hipship.config.sdks import SdkSpec, snapshot_time
from hipship.sdk.lock import DebianPackage, RootLock
from hipship.util import process, progress, settings
from hipship.util.cache import Cache
from hipship.util.downloads import PinnedFile
from hipship.util.errors import MachineError, SdkUnavailableError, StepFailedError, failure
from hipship.util.files import digest_of, read_user_bytes, sha256_of
from hipship.util.settings import require_network

# Otherwise root's downloads run as `_apt`, who can't write to the cache.
KEEP_USER = ("-o", "APT::Sandbox::User=root")
# This package's version is ROCm's. hipcc's is not: Debian has had 7.0 beside HIP 6.4.
HIP_PACKAGE = "libamdhip64-dev"
# The packages of every root.
TOOLS = (
    *("hipcc", HIP_PACKAGE, "build-essential", "cmake", "ninja-build", "ccache", "pkgconf"),
    *("mawk", "debhelper", "dh-python", "lintian", "python3-dev", "python3-pip", "python3-venv"),
    *("autopkgtest", "pkg-rocm-tools", "rpm", "rpmlint", "debugedit", "elfutils"),
)
# In order of preference. Unlike code names, these stay right after a Debian release.
SUITES = ("stable", "testing", "unstable", "experimental", "oldstable")

# Only these come from experimental, which also has its own glibc and CMake.
_ROCM_PACKAGES = "*hip* *roc* *rccl* *miopen* libhsa* libamd-comgr*"
# The host's apt settings that are needed to reach a mirror. None weakens the signature check.
_HOST_SETTINGS = re.compile(
    r"Acquire::(https?::|ftp::|tor|Retries|Check-|ForceIPv|Max-ValidTime|By-Hash|Queue-Mode)",
    re.IGNORECASE,
)

# By state directory: the archives that this process has updated, and apt's complaints about each.
_updated: dict[Path, list[str]] = {}


def find_root(cache: Cache, name: str, spec: SdkSpec, extras: list[str]) -> RootLock:
    """Resolve an SDK's packages in whichever Debian suite has its ROCm version now.

    Versions migrate between suites. One that has left them all comes from a dated snapshot.
    """
    require_network(f"SDK {name}")
    archives = {"Debian has now": (debian_mirror(), False)}
    if snapshot := debian_snapshot(spec.rocm):
        archives["The snapshot has"] = (snapshot, True)
    report: list[str] = []
    remedy = "Check the network, HIPSHIP_DEBIAN_MIRROR and the debian-archive-keyring package."
    for heading, (url, is_snapshot) in archives.items():
        with open_archive(cache, url, is_snapshot=is_snapshot) as archive:
            offered = archive.versions_of(HIP_PACKAGE)
            versions = ", ".join(f"{_upstream(offered[suite])} in {suite}" for suite in offered)
            report.append(f"{heading}: {versions or 'no ROCm that could be read'}.")
            if offered:
                remedy = "Choose one of these, or set HIPSHIP_DEBIAN_SNAPSHOT to a dated archive."
            for suites in _candidates(offered, spec.rocm):
                try:
                    packages = _solve(archive, suites, spec, extras)
                    return RootLock(spec=spec, extras=extras, suites=suites, packages=packages)
                except StepFailedError as error:
                    report.append(f"In {' + '.join(suites)}, {error.message}")
            report += [f"apt said: {problem}" for problem in _updated[archive.state][:3]]
            # A mirror that can't be read does not show that the version has left Debian.
            if not (archive.versions_of("dpkg") or settings.debian_snapshot()):
                break
    wanted = f"ROCm {spec.rocm}"
    if spec.packages or extras:
        wanted += f" with {', '.join([*spec.packages, *extras])}"
    message = "\n  ".join([f"SDK {name}: found no {wanted} in Debian.", *report])
    raise SdkUnavailableError(message, remedy)


def _upstream(debian_version: str) -> str:
    """Return the release in a package's version: 7.2.4 for 1:7.2.4+dfsg-1."""
    from debian.debian_support import Version  # Slow to import.

    return re.split(r"[-+~]", Version(debian_version).upstream_version or "")[0]


def _is_release(debian_version: str, rocm: str) -> bool:
    return f"{_upstream(debian_version)}.".startswith(f"{rocm}.")


def _candidates(offered: dict[str, str], rocm: str) -> Iterator[list[str]]:
    """Yield the suite lists to try for a ROCm version. experimental needs unstable or testing."""
    for suite, version in offered.items():
        if not _is_release(version, rocm):
            continue
        if suite == "experimental":
            yield from (["unstable", suite], ["testing", suite])
        else:
            yield [suite]


@dataclass(frozen=True)
class AptArchive:
    """Queries a Debian archive with the host's apt, in private state, checking signatures."""

    url: str
    state: Path
    is_snapshot: bool

    def versions_of(self, package: str) -> dict[str, str]:
        """Return a package's version in each suite that has it."""
        listing = self._apt("apt-cache", "madison", package).stdout
        found = re.findall(r"\|\s*(\S+)\s*\|\s*\S+ (\w+)/main", listing)
        versions = {suite: version for version, suite in reversed(found)}
        return {suite: versions[suite] for suite in SUITES if suite in versions}

    def solve(self, packages: Sequence[str], preferences: str) -> list[DebianPackage]:
        """Return `packages` with all their dependencies, or raise StepFailedError."""
        (self.state / "preferences").write_text(preferences)
        result = self._apt("apt-get", "--quiet", "--yes", "--print-uris", "install", *packages)
        if not result.ok:
            unmet = re.search(r"^ \S+ : .*", result.stdout, re.MULTILINE)
            raise failure("apt", f"E: {unmet[0].strip()}" if unmet else result.stderr)
        lines = (line.split() for line in result.stdout.splitlines() if line.startswith("'"))
        return sorted(map(_parse_uri_line, lines), key=lambda package: package.name)

    def update(self) -> None:
        """Run `apt-get update` for this archive, unless this process has already done so."""
        if self.state in _updated:
            return
        self._configure()
        kind = "snapshot" if self.is_snapshot else "mirror"
        with progress.step(f"read the index of Debian's {kind}"):
            result = self._apt("apt-get", "--quiet", "update")
            if isinstance(error := failure("apt", result.output), MachineError):
                raise error
        problems = re.findall(r"^[EW]: (.*)", result.stderr, re.MULTILINE)
        # Many mirrors lack a suite or two, which must not hide a bad signature.
        _updated[self.state] = sorted(problems, key=lambda line: "not have a Release" in line)

    def _configure(self) -> None:
        for directory in ("lists/partial", "cache/archives/partial", "keys"):
            (self.state / directory).mkdir(parents=True, exist_ok=True)
        keyring = settings.debian_keyring()
        armoured = read_user_bytes(keyring).startswith(b"-----BEGIN")
        shutil.copyfile(keyring, self.state / "keys" / f"archive.{'asc' if armoured else 'gpg'}")
        dated = "[check-valid-until=no] " if self.is_snapshot else ""
        sources = "".join(f"deb {dated}{self.url} {suite} main\n" for suite in SUITES)
        self._write_private("sources.list", sources)
        (self.state / "status").touch()
        host = process.run(["apt-config", "dump"]).stdout.splitlines()
        own = ['Dir::Etc::main "/dev/null";', 'Dir::Etc::parts "/dev/null";']
        self._write_private("apt.conf", "\n".join([*own, *filter(_HOST_SETTINGS.match, host), ""]))

    def _write_private(self, name: str, text: str) -> None:
        """Write an apt file that may hold a password with mode 0600, which copies keep too."""
        file = self.state / name
        file.touch()
        file.chmod(0o600)
        file.write_text(text)

    def _apt(self, program: str, *arguments: str) -> process.CommandResult:
        options = {
            "Dir::Etc::sourcelist": self.state / "sources.list",
            "Dir::Etc::sourceparts": os.devnull,
            "Dir::Etc::preferences": self.state / "preferences",
            "Dir::Etc::preferencesparts": os.devnull,
            "Dir::Etc::trusted": os.devnull,
            "Dir::Etc::trustedparts": self.state / "keys",
            "Dir::State": self.state,
            "Dir::State::status": self.state / "status",
            "Dir::Cache": self.state / "cache",
            "APT::Architecture": "amd64",
            "APT::Architectures": "amd64",
            "APT::Install-Recommends": "false",
            "Acquire::Languages": "none",
            "Acquire::ForceHash": "SHA256",
            "Debug::NoLocking": "true",
        }
        flags = [f"--option={name}={value}" for name, value in options.items()]
        environment = {"APT_CONFIG": str(self.state / "apt.conf")}
        return process.run([program, *KEEP_USER, *flags, *arguments], env=environment)


@contextmanager
def open_archive(cache: Cache, url: str, *, is_snapshot: bool = False) -> Iterator[AptArchive]:
    """Open a Debian archive with fresh indexes, and lock its apt state against other runs."""
    keyring = settings.debian_keyring()
    if not keyring.is_file():
        raise MachineError(
            f"Debian's archive keyring is missing: {keyring}",
            "sudo apt-get install debian-archive-keyring, or set HIPSHIP_DEBIAN_KEYRING.",
        )
    # An index that one keyring accepted must not be reused with another.
    key = digest_of([url, is_snapshot, sha256_of(keyring)])[:16]
    with cache.lock(f"apt-{key}"):
        state = cache.directory("apt", key)
        state.chmod(0o700)  # The host's settings can hold a proxy's password.
        archive = AptArchive(url, state, is_snapshot)
        archive.update()
        yield archive


def _solve(
    archive: AptArchive, suites: list[str], spec: SdkSpec, extras: list[str]
) -> list[DebianPackage]:
    pins = [("*", f"release a={suites[0]}", 500)]
    if "experimental" in suites:
        pins.append((_ROCM_PACKAGES, f"version {spec.rocm}.*", 990))
        pins.append(("*", "release a=experimental", 1))
    pins.append(("*", "release c=main", -1))
    preferences = "\n".join(
        f"Package: {names}\nPin: {pin}\nPin-Priority: {priority}\n" for names, pin, priority in pins
    )
    essential = f"?narrow(?archive(^{suites[0]}$),?essential)"
    packages = archive.solve([essential, *TOOLS, *spec.packages, *extras], preferences)
    for package in packages:
        # In the middle of a migration, a library can still bring the previous runtime.
        is_runtime = re.fullmatch(r"libamdhip64-(dev|\d+)", package.name)
        if is_runtime and not _is_release(package.version, spec.rocm):
            raise StepFailedError(f"the packages would bring {package.name} {package.version}")
    return packages


def _parse_uri_line(words: list[str]) -> DebianPackage:
    """Return the package in a line of `apt-get --print-uris`."""
    if len(words) < 4 or not words[3].startswith("SHA256:"):
        raise StepFailedError(f"the archive gives no SHA-256 hash for {words[1]}")
    uri, filename, size, checksum = words
    name, version, _ = unquote(filename).split("_")
    return DebianPackage(
        name=name,
        version=version,
        path="pool/" + unquote(uri.strip("'")).rpartition("/pool/")[2],
        size=int(size),
        sha256=checksum.removeprefix("SHA256:"),
    )


def download_debs(rocm: str, targets: Mapping[PinnedFile, Path]) -> None:
    """Download .debs from Debian's mirror, or from a dated snapshot if the mirror lacks them."""
    missing, problems = _download_from(debian_mirror(), targets)
    # The snapshot service is slow, so by default it is not tried for a mirror's other errors.
    is_wanted = settings.debian_snapshot() or re.search(r"\b404 |not found", problems, re.I)
    if missing and is_wanted and (snapshot := debian_snapshot(rocm)):
        missing, problems = _download_from(snapshot, missing)
    if missing:
        raise failure(
            f"the download of {next(iter(missing)).filename}",
            problems,
            remedy="Run again to go on from here. If Debian has dropped a locked package, set "
            "HIPSHIP_DEBIAN_SNAPSHOT to an archive of the lock's date, or run "
            "`hipship sdk lock --update`.",
        )


def _download_from(
    archive: str, targets: Mapping[PinnedFile, Path]
) -> tuple[dict[PinnedFile, Path], str]:
    """Download with the host's apt settings. Return the targets that failed, and apt's errors."""
    command: list[str | Path] = ["/usr/lib/apt/apt-helper", *KEEP_USER]
    command += ["-o", "Acquire::Retries=0", "download-file"]
    for file, path in targets.items():
        url = f"{re.sub('^file:', 'copy:', archive)}/{quote(file.path)}"
        command += [url, path, f"SHA256:{file.sha256}"]
    result = process.run(command)
    missing = {}
    for file, path in targets.items():
        path.with_suffix(".FAILED").unlink(missing_ok=True)
        if not path.exists() or path.stat().st_size != file.size:
            missing[file] = path
    return missing, result.stderr


@functools.cache
def debian_mirror() -> str:
    """Return the mirror's URL: HIPSHIP_DEBIAN_MIRROR, the host's, or mmdebstrap's default."""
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
    dry_run = ["--dry-run", "--debug", "--mode=chrootless", "--variant=custom", "--skip=update"]
    # From 1.4.1, it refuses this mode to root, even for a run that installs nothing.
    dry_run.append("--skip=check/chrootless")
    result = process.run(["mmdebstrap", *dry_run, "unstable", "/dev/null"])
    if source := re.search(r"\bdeb (?:\[.*\] )?(\S+) unstable main", result.output):
        return source[1]
    raise MachineError("found no Debian mirror", "Set HIPSHIP_DEBIAN_MIRROR to the URL of one.")


def debian_snapshot(rocm: str) -> str | None:
    """Return the URL of a Debian snapshot for a ROCm version: the user's, ours, or None."""
    if chosen := settings.debian_snapshot():
        return chosen
    if time := snapshot_time(rocm):
        return f"{settings.debian_snapshot_service()}/archive/debian/{time}"
    return None
