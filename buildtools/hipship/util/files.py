"""Reading files as people save them, and writing files whole or not at all."""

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
from hipship.util.secrets import masked

TEXT_LIMIT = 16 << 20
# Where an output directory keeps the artifacts that later builds have displaced.
PREVIOUS_BUILDS = ".previous"


def sha256_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def digest_of(value: object) -> str:
    """The hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def read_table(module_file: str, name: str) -> dict[str, Any]:
    """A data file that lies beside one of our modules."""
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


def decode_text(data: bytes) -> str:
    """Text with plain newlines, from UTF-8, UTF-16 with a byte-order mark, or Windows-1252."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_user_text(file: Path) -> str:
    return decode_text(read_user_bytes(file))


@contextmanager
def replacing(file: Path) -> Iterator[BinaryIO]:
    """A stream whose contents take the place of `file` once they are complete."""
    partial = file.with_name(f".{file.name}.{os.getpid()}.partial")
    try:
        # A file without a name vanishes with the process, however that ends.
        descriptor = os.open(file.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
        nameless = True
    except OSError:
        descriptor = os.open(partial, os.O_CREAT | os.O_TRUNC | os.O_WRONLY, 0o666)
        nameless = False
    try:
        with os.fdopen(descriptor, "wb") as stream:
            yield stream
            stream.flush()
            if nameless:
                # Naming a folder descriptor makes Python use linkat, which follows the link.
                os.link(f"/proc/self/fd/{descriptor}", partial, src_dir_fd=descriptor)
        partial.replace(file)
    except OSError as error:
        error.filename, error.filename2 = str(file), None
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_text(file: Path, text: str) -> None:
    with replacing(file) as stream:
        stream.write(text.encode())


@contextmanager
def copying(targets: Mapping[Path, Path]) -> Iterator[None]:
    """All copies are written before the block, and take their places after it, in order."""
    with ExitStack() as pending:
        for source, target in reversed(list(targets.items())):
            copy = pending.enter_context(replacing(target))
            with source.open("rb") as original:
                shutil.copyfileobj(original, copy)
            copy.flush()
        yield


def remove_tree(directory: Path) -> bool:
    """Remove all that we can, read-only folders included, and say whether it is gone."""
    shutil.rmtree(directory, ignore_errors=True)
    for parent, names, _ in os.walk(directory):
        for child in (Path(parent, name) for name in names):
            with suppress(OSError):
                if not child.is_symlink():
                    child.chmod(0o700)
    shutil.rmtree(directory, ignore_errors=True)
    return not directory.exists()


@contextmanager
def masking(log: Path) -> Iterator[None]:
    """Mask the secrets in a log when the block that writes it ends, however it ends."""
    try:
        yield
    finally:
        if log.exists() and any(line != masked(line) for line in _lines(log)):
            with replacing(log) as stream:
                stream.writelines(os.fsencode(masked(line)) for line in _lines(log))


def _lines(log: Path) -> Iterator[str]:
    with log.open("rb") as stream:
        yield from map(os.fsdecode, stream)
