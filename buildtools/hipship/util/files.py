"""Reads users' text files, hashes files, and writes files atomically."""

import codecs
import hashlib
import json
import os
import shutil
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from hipship.util.errors import BadInputError

TEXT_LIMIT = 16 << 20
# Where an output directory keeps the artifacts that later builds have replaced.
PREVIOUS_BUILDS = ".previous"


def sha256_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def digest_of(value: object) -> str:
    """Return the SHA-256 hash of any value that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def read_data_file(module_file: str, name: str) -> dict[str, Any]:
    """Read the TOML data file `name` that lies beside one of hipship's modules."""
    return tomllib.loads(Path(module_file).with_name(name).read_text(encoding="utf-8"))


def read_user_bytes(file: Path, limit: int = TEXT_LIMIT) -> bytes:
    try:
        with file.open("rb") as stream:
            data = stream.read(limit + 1)
    except OSError as error:
        raise BadInputError(f"{file}: {error.strerror}") from error
    if len(data) > limit:
        raise BadInputError(f"{file}: larger than the limit of {limit >> 20} MiB")
    return data


def without_bom(data: bytes) -> bytes:
    """Return the data without its byte-order mark, converted to UTF-8 if the mark is UTF-16's."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)


def decode_text(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or Windows-1252 to text with LF endings and no byte-order mark."""
    try:
        text = without_bom(data).decode()
    except UnicodeDecodeError:
        # Authors' names in changelogs, specs and patches are often in Latin-1.
        text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_user_text(file: Path) -> str:
    return decode_text(read_user_bytes(file))


@contextmanager
def atomic_write(file: Path) -> Iterator[BinaryIO]:
    """Open a stream whose contents atomically replace `file` when the block succeeds."""
    partial = file.with_name(f".{file.name}.{os.getpid()}.partial")
    try:
        # A file without a name vanishes with the process, however that ends.
        descriptor = os.open(file.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
        nameless = True
    except OSError:  # NFS, for one, has no such files.
        descriptor = os.open(partial, os.O_CREAT | os.O_TRUNC | os.O_WRONLY, 0o666)
        nameless = False
    try:
        with os.fdopen(descriptor, "wb") as stream:
            yield stream
            stream.flush()
            if nameless:
                # Passing a directory descriptor makes Python use linkat, which follows the link.
                os.link(f"/proc/self/fd/{descriptor}", partial, src_dir_fd=descriptor)
        partial.replace(file)
    except OSError as error:
        error.filename, error.filename2 = str(file), None
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_text(file: Path, text: str) -> None:
    with atomic_write(file) as stream:
        stream.write(text.encode())


@contextmanager
def atomic_copies(targets: Mapping[Path, Path]) -> Iterator[None]:
    """Copy each key to its value. The copies appear, in order, only if the block succeeds."""
    with ExitStack() as pending:
        for source, target in reversed(list(targets.items())):
            copy = pending.enter_context(atomic_write(target))
            with source.open("rb") as original:
                shutil.copyfileobj(original, copy)
            copy.flush()
        yield


def remove_tree(directory: Path) -> bool:
    """Remove a directory, even with read-only ones inside, and return whether it is gone."""
    shutil.rmtree(directory, ignore_errors=True)
    for parent, names, _ in os.walk(directory):
        for child in (Path(parent, name) for name in names):
            with suppress(OSError):
                if not child.is_symlink():
                    child.chmod(0o700)
    shutil.rmtree(directory, ignore_errors=True)
    return not directory.exists()
