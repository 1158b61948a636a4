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
from hipship.util.files import sha256_of

_MAX_KEY_SIZE = 1 << 20
_UNREACHABLE = "Check the network and HIPSHIP_AMD_MIRROR, or set HIPSHIP_AMD_KEYRING."


def keyring_for(cache: Cache, key: SigningKey) -> Path:
    """Return a keyring with AMD's key and no other, or the user's HIPSHIP_AMD_KEYRING."""
    if own := settings.amd_keyring():
        if not own.is_file():
            raise MachineError(f"HIPSHIP_AMD_KEYRING names {own}, which is not a file")
        return own
    return _download_key(cache, mirrored(key.url), key.fingerprint)


@functools.cache
def _download_key(cache: Cache, url: str, fingerprint: str) -> Path:
    """Download and check a key. Each run does so anew, since AMD moves its expiry date."""
    with cache.scratch() as scratch:
        served = scratch / "served"
        try:
            is_complete = download(url, served, _MAX_KEY_SIZE, _UNREACHABLE)
        except StepFailedError as error:
            raise SdkUnavailableError(
                f"AMD's signing key: {error.message}", _UNREACHABLE
            ) from error
        pinned = scratch / "pinned.gpg"
        if is_complete:
            _gpg(scratch, "--import", served)
            _gpg(scratch, "--output", pinned, "--export", fingerprint)
        # gpg also exports a stranger's key that has AMD's as a subkey.
        if _fingerprints(scratch, pinned) != [fingerprint]:
            found = ", ".join(_fingerprints(scratch, served)) or "no key"
            raise SdkUnavailableError(
                f"AMD's signing key should have the fingerprint {fingerprint}, "
                f"but the server's file has {found}",
                "If you trust another key, such as a mirror's, name it in HIPSHIP_AMD_KEYRING.",
            )

        def fill(entry: Path) -> None:
            shutil.copy(pinned, entry)

        return cache.entry("apt", sha256_of(pinned)[:16], fill) / pinned.name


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
