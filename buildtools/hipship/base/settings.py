"""Settings of the machine, as opposed to the recipe. Each is an environment variable."""

import os
import shlex
from pathlib import Path

import platformdirs

from hipship.base.errors import BadInputError


def _value(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def _url(name: str) -> str | None:
    url = _value(name)
    if url and (":/" not in url or any(character.isspace() for character in url)):
        raise BadInputError(
            f"{name} is not a URL",
            "Start it with http://, https:// or file://, and write a space as %20.",
        )
    return url.rstrip("/") if url else None


def cache_directory() -> Path:
    directory = _value("HIPSHIP_CACHE") or platformdirs.user_cache_dir("hipship")
    return Path(os.path.expanduser(directory)).absolute()


def debian_mirror() -> str | None:
    return _url("HIPSHIP_DEBIAN_MIRROR")


def debian_snapshot() -> str | None:
    return _url("HIPSHIP_DEBIAN_SNAPSHOT")


def debian_snapshot_service() -> str:
    return _url("HIPSHIP_DEBIAN_SNAPSHOT_SERVICE") or "https://snapshot.debian.org"


def debian_keyring() -> Path:
    keyring = _value("HIPSHIP_DEBIAN_KEYRING") or "/usr/share/keyrings/debian-archive-keyring.gpg"
    return Path(os.path.expanduser(keyring)).absolute()


def conda_channel() -> str | None:
    return _url("HIPSHIP_CONDA_CHANNEL")


def container_engine() -> tuple[str, ...] | None:
    """A program, with any options of its own."""
    command = _value("HIPSHIP_CONTAINER_ENGINE")
    try:
        return tuple(shlex.split(command)) if command else None
    except ValueError as error:
        raise BadInputError(f"HIPSHIP_CONTAINER_ENGINE is no command: {error}") from error


def emulators_file() -> Path | None:
    file = _value("HIPSHIP_EMULATORS")
    return Path(os.path.expanduser(file)) if file else None


def source_date_epoch() -> int | None:
    seconds = _value("SOURCE_DATE_EPOCH")
    if seconds is not None and not (seconds.isdecimal() and len(seconds) <= 10):
        raise BadInputError(
            f"SOURCE_DATE_EPOCH is not a number of seconds: {seconds!r}",
            "Set it to what `date +%s` prints, or unset it.",
        )
    return None if seconds is None else int(seconds)
