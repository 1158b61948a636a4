"""Gets the keys that may sign AMD's repositories, and checks them against pinned fingerprints."""

import functools
import shutil
from itertools import pairwise
from pathlib import Path

from hipship.sdk.providers.amd.releases import SigningKey, mirrored
from hipship.util import process, settings
from hipship.util.cache import Cache
from hipship.util.downloads import download
from hipship.util.errors import MachineError, SdkUnavailableError, StepFailedError
from hipship.util.files import read_user_bytes, sha256_of, without_bom

_KEYRING_NAME = "amd.gpg"
_MAX_KEY_SIZE = 1 << 20
_UNREACHABLE = "Check the network and HIPSHIP_AMD_MIRROR, or set HIPSHIP_AMD_KEYRING."


def keyring_for(cache: Cache, key: SigningKey) -> Path:
    """Return a keyring with AMD's key and no other, or with those in HIPSHIP_AMD_KEYRING."""
    if own := settings.amd_keyring():
        return _users_keys(cache, own)
    return _download_key(cache, mirrored(key.url), key.fingerprint)


def _users_keys(cache: Cache, file: Path) -> Path:
    """Return a file's keys as gpg exports them. apt can't read an armoured key from Windows."""
    if not file.is_file():
        raise MachineError(f"HIPSHIP_AMD_KEYRING names {file}, which is not a file")
    with cache.scratch() as scratch:
        given, keyring = scratch / "given", scratch / _KEYRING_NAME
        given.write_bytes(without_bom(read_user_bytes(file)))
        _gpg(scratch, "--import", given)
        _gpg(scratch, "--output", keyring, "--export")
        if not _fingerprints(scratch, keyring):
            raise MachineError(f"HIPSHIP_AMD_KEYRING names {file}, which has no OpenPGP key")
        return _keep(cache, keyring)


@functools.cache
def _download_key(cache: Cache, url: str, fingerprint: str) -> Path:
    """Download and check a key. Each run does so anew, since AMD moves its expiry date."""
    with cache.scratch() as scratch:
        served, keyring = scratch / "served", scratch / _KEYRING_NAME
        try:
            is_complete = download(url, served, _MAX_KEY_SIZE, _UNREACHABLE)
        except StepFailedError as error:
            message = f"AMD's signing key: {error.message}"
            raise SdkUnavailableError(message, _UNREACHABLE) from error
        if is_complete:
            _gpg(scratch, "--import", served)
            _gpg(scratch, "--output", keyring, "--export", fingerprint)
        # gpg also exports a stranger's key that has AMD's as a subkey.
        if _fingerprints(scratch, keyring) != [fingerprint]:
            found = ", ".join(_fingerprints(scratch, served)) or "no key"
            raise SdkUnavailableError(
                f"AMD's signing key should have the fingerprint {fingerprint}, "
                f"but the server's file has {found}",
                "If you trust another key, such as a mirror's, name it in HIPSHIP_AMD_KEYRING.",
            )
        return _keep(cache, keyring)


def _keep(cache: Cache, keyring: Path) -> Path:
    """Copy a keyring into the cache, and return its path there."""

    def fill(entry: Path) -> None:
        shutil.copy(keyring, entry)

    return cache.entry("apt", sha256_of(keyring)[:16], fill) / keyring.name


def _fingerprints(home: Path, keyring: Path) -> list[str]:
    """Return the fingerprints of the primary keys in a file."""
    listing = _gpg(home, "--with-colons", "--show-keys", keyring).stdout
    records = [line.split(":") for line in listing.splitlines()]
    fingerprints = []
    for before, record in pairwise(records):
        if before[0] == "pub" and record[0] == "fpr":
            fingerprints.append(record[9])
    return fingerprints


def _gpg(home: Path, *arguments: str | Path) -> process.CommandResult:
    """Run gpg without the user's keys and settings, and without starting an agent."""
    return process.run(["gpg", "--homedir", home, "--batch", "--no-autostart", *arguments])
