"""A private apt over every suite of one archive. It checks the signatures and solves."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

from hipship.base import process, progress, settings
from hipship.base.cache import Cache
from hipship.base.diagnose import failure
from hipship.base.errors import MachineError, StepFailedError
from hipship.base.files import digest_of, read_user_bytes, sha256_of
from hipship.sdk.lock import DebianPackage
from hipship.sdk.mirror import KEEP_USER

# By role, not by code name, so that the list outlives a release; in order of preference.
SUITES = ("stable", "testing", "unstable", "experimental", "oldstable")

# How the host reaches a mirror. Nothing that weakens the check of signatures is among these.
_CARRIED_OVER = re.compile(
    r"Acquire::(https?::|ftp::|tor|Retries|Check-|ForceIPv|Max-ValidTime|By-Hash|Queue-Mode)",
    re.IGNORECASE,
)

_updated: dict[Path, list[str]] = {}


class AptArchive:
    def __init__(self, url: str, state: Path, is_snapshot: bool) -> None:
        self._url = url
        self._state = state
        self._is_snapshot = is_snapshot

    @property
    def problems(self) -> list[str]:
        """Why suites could not be read."""
        return _updated[self._state]

    def versions_of(self, package: str) -> dict[str, str]:
        """The package's version in each suite that has it."""
        listing = self._apt("apt-cache", "madison", package).stdout
        found = re.findall(r"\|\s*(\S+)\s*\|\s*\S+ (\w+)/main", listing)
        versions = {suite: version for version, suite in reversed(found)}
        return {suite: versions[suite] for suite in SUITES if suite in versions}

    def solve(self, packages: Sequence[str], preferences: str) -> list[DebianPackage]:
        """All that an empty system needs for `packages`. Raises StepFailedError."""
        (self._state / "preferences").write_text(preferences)
        result = self._apt("apt-get", "--quiet", "--yes", "--print-uris", "install", *packages)
        if not result.ok:
            unmet = re.search(r"^ \S+ : .*", result.stdout, re.MULTILINE)
            raise failure("apt", f"E: {unmet[0].strip()}" if unmet else result.stderr)
        lines = (line.split() for line in result.stdout.splitlines() if line.startswith("'"))
        return sorted(map(_package, lines), key=lambda package: package.name)

    def update(self) -> None:
        if self._state in _updated:
            return
        self._configure()
        with progress.step(
            f"read the index of Debian's {'snapshot' if self._is_snapshot else 'mirror'}"
        ):
            result = self._apt("apt-get", "--quiet", "update")
            if isinstance(error := failure("apt", result.output), MachineError):
                raise error
        problems = re.findall(r"^[EW]: (.*)", result.stderr, re.MULTILINE)
        # Many mirrors lack a suite or two, which must not hide a bad signature.
        _updated[self._state] = sorted(problems, key=lambda line: "not have a Release" in line)

    def _configure(self) -> None:
        for directory in ("lists/partial", "cache/archives/partial", "keys"):
            (self._state / directory).mkdir(parents=True, exist_ok=True)
        keyring = settings.debian_keyring()
        armoured = read_user_bytes(keyring).startswith(b"-----BEGIN")
        shutil.copyfile(keyring, self._state / "keys" / f"archive.{'asc' if armoured else 'gpg'}")
        dated = "[check-valid-until=no] " if self._is_snapshot else ""
        sources = "".join(f"deb {dated}{self._url} {suite} main\n" for suite in SUITES)
        self._write_private("sources.list", sources)
        (self._state / "status").touch()
        host = process.run(["apt-config", "dump"]).stdout.splitlines()
        own = ['Dir::Etc::main "/dev/null";', 'Dir::Etc::parts "/dev/null";']
        self._write_private("apt.conf", "\n".join([*own, *filter(_CARRIED_OVER.match, host), ""]))

    def _write_private(self, name: str, text: str) -> None:
        """Write a file that can hold a password. Its mode outlasts a copy without its folder."""
        file = self._state / name
        file.touch()
        file.chmod(0o600)
        file.write_text(text)

    def _apt(self, program: str, *arguments: str) -> process.CommandResult:
        options = {
            "Dir::Etc::sourcelist": self._state / "sources.list",
            "Dir::Etc::sourceparts": os.devnull,
            "Dir::Etc::preferences": self._state / "preferences",
            "Dir::Etc::preferencesparts": os.devnull,
            "Dir::Etc::trusted": os.devnull,
            "Dir::Etc::trustedparts": self._state / "keys",
            "Dir::State": self._state,
            "Dir::State::status": self._state / "status",
            "Dir::Cache": self._state / "cache",
            "APT::Architecture": "amd64",
            "APT::Architectures": "amd64",
            "APT::Install-Recommends": "false",
            "Acquire::Languages": "none",
            "Acquire::ForceHash": "SHA256",
            "Debug::NoLocking": "true",
        }
        flags = [f"--option={name}={value}" for name, value in options.items()]
        environment = {"APT_CONFIG": str(self._state / "apt.conf")}
        return process.run([program, *KEEP_USER, *flags, *arguments], env=environment)


@contextmanager
def open_archive(cache: Cache, url: str, *, is_snapshot: bool = False) -> Iterator[AptArchive]:
    keyring = settings.debian_keyring()
    if not keyring.is_file():
        raise MachineError(
            f"Debian's archive keyring is missing: {keyring}",
            "sudo apt-get install debian-archive-keyring, or set HIPSHIP_DEBIAN_KEYRING.",
        )
    # An index that one keyring accepted is not another keyring's.
    key = digest_of([url, is_snapshot, sha256_of(keyring)])[:16]
    with cache.lock(f"apt-{key}"):
        state = cache.directory("apt", key)
        state.chmod(0o700)  # The host's settings can hold a proxy's password.
        archive = AptArchive(url, state, is_snapshot)
        archive.update()
        yield archive


def _package(words: list[str]) -> DebianPackage:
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
