"""Reads users' files, which may be compressed or from Windows, and writes files atomically."""

import codecs
import fcntl
import itertools
import os
import re
import shutil
import subprocess
import sys
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from gemm_core._errors import InputError, file_errors
from gemm_core._terminal import printable

BLOCK_BYTES = 256 << 10
_COMPRESSED_BYTES = 512  # fed to a decompressor at a time, which limits its output to 16 MiB

FileName = str | os.PathLike[str]


class DamagedError(InputError):
    """A compressed file is damaged or cut short. The text before that point has been yielded."""


def _files_below(directory: str) -> Iterator[str]:
    """Yield the files in a directory tree, except hidden ones. torchrun nests its logs by rank."""
    for parent, directories, names in os.walk(directory):
        directories[:] = (name for name in directories if not name.startswith("."))
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        yield from (str(path) for path in paths if path.is_file())


def files_in(paths: Iterable[FileName]) -> list[str]:
    """Expand directories to the files below them, and drop duplicates. "-" (stdin) is kept."""
    names: dict[str, str] = {}
    for path in (os.fspath(given) for given in paths):
        found = [path]
        if path != "-" and os.path.isdir(path):
            found = sorted(_files_below(path))
            if not found:
                raise InputError(f"{path}: this directory has no files")
        for name in found:
            names.setdefault(os.path.realpath(name), name)
    return list(names.values())


def display_name(name: str) -> str:
    """Return a file's name for messages: "<stdin>" for "-", and control characters escaped."""
    return "<stdin>" if name == "-" else printable(name)


def _stored_blocks(name: str, progress: Callable[[int], None] | None) -> Iterator[bytes]:
    with (
        file_errors(display_name(name)),
        nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file,
    ):
        while block := file.read(BLOCK_BYTES):
            if progress:
                progress(len(block))
            yield block


def _decompress(
    blocks: Iterable[bytes], new_stream: Callable[[], Any], failure: Any
) -> Iterator[bytes]:
    """Decompress blocks. Several streams may follow each other, as after `cat a.gz b.gz`."""
    stream, output = None, bytearray()
    problem = None
    try:
        for block in blocks:
            for start in range(0, len(block), _COMPRESSED_BYTES):
                compressed = block[start : start + _COMPRESSED_BYTES]
                while compressed := compressed if stream else compressed.lstrip(b"\0"):
                    stream = stream or new_stream()
                    output += stream.decompress(compressed)
                    compressed, stream = (stream.unused_data, None) if stream.eof else (b"", stream)
                while len(output) >= BLOCK_BYTES:
                    yield bytes(output[:BLOCK_BYTES])
                    del output[:BLOCK_BYTES]
    except failure as error:
        problem = f"the compressed data is damaged ({error})"
    yield bytes(output)
    if problem or stream:
        raise DamagedError(problem or "the compressed data ends early")


def _through_zstd_program(blocks: Iterable[bytes]) -> Iterator[bytes]:
    pipe = subprocess.PIPE
    with subprocess.Popen(["zstd", "-dcq"], stdin=pipe, stdout=pipe, stderr=pipe) as zstd:
        source, output, errors = zstd.stdin, zstd.stdout, zstd.stderr
        assert source is not None
        assert output is not None
        assert errors is not None

        def feed() -> None:
            # If this fails, zstd reports a truncated stream.
            with suppress(OSError, ValueError), source:
                source.writelines(blocks)

        threading.Thread(target=feed, daemon=True).start()
        while block := output.read(BLOCK_BYTES):
            yield block
        message = " ".join(errors.read().decode(errors="replace").split())
    if zstd.returncode:
        raise DamagedError(f"the compressed data is damaged or ends early ({message})")


def _from_zstd(name: str, blocks: Iterable[bytes]) -> Iterator[bytes]:
    with suppress(ModuleNotFoundError):
        zstd = import_module("compression.zstd")
        return _decompress(blocks, zstd.ZstdDecompressor, zstd.ZstdError)
    with suppress(ModuleNotFoundError):
        zstd = import_module("zstandard")
        return _decompress(blocks, zstd.ZstdDecompressor().decompressobj, zstd.ZstdError)
    if shutil.which("zstd"):
        return _through_zstd_program(blocks)
    raise InputError(
        f"{display_name(name)}: install zstandard or the zstd program to read this file"
    )


def _peek(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    first = next(blocks, b"")
    return first, itertools.chain([first], blocks)


def _wide_encoding(head: bytes) -> str | None:
    """Return the UTF-16 or UTF-32 encoding that a byte order mark names, or None."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        # Two stray bytes can look like the mark, but real UTF-16 also has zero bytes.
        return "utf-16" if b"\0" in head[:4096] else None
    return None


def text_blocks(name: str, progress: Callable[[int], None] | None = None) -> Iterator[bytes]:
    """Yield a file's text in blocks: decompressed, converted from UTF-16, and without zero bytes.

    `progress` is called with the number of bytes each time that some are read from the file.
    """
    head, blocks = _peek(_stored_blocks(name, progress))
    if head.startswith(b"\x1f\x8b"):
        head, blocks = _peek(_decompress(blocks, lambda: zlib.decompressobj(31), zlib.error))
    elif head.startswith(b"\x28\xb5\x2f\xfd") or head[1:4] == b"\x2a\x4d\x18":
        head, blocks = _peek(_from_zstd(name, blocks))
    elif head.startswith(b"\xfd7zXZ\0"):
        lzma = import_module("lzma")
        head, blocks = _peek(_decompress(blocks, lzma.LZMADecompressor, lzma.LZMAError))
    elif head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"BZh91AY")):
        raise InputError(f"{display_name(name)}: unpack this archive, or save this workbook as CSV")
    if encoding := _wide_encoding(head):
        blocks = (text.encode() for text in codecs.iterdecode(blocks, encoding, "replace"))
    for block in blocks:
        # This also reads UTF-16 that has no mark, or that was appended to UTF-8.
        yield block.replace(b"\0", b"")


def decode_text(data: bytes) -> str:
    """Decode what `text_blocks` yields: UTF-8, or else Windows-1252 as spreadsheets save it."""
    try:
        return data.decode().replace("\ufeff", "")
    except UnicodeDecodeError:
        return data.removeprefix(codecs.BOM_UTF8).decode("cp1252", "replace")


def is_stream(path: Path) -> bool:
    """Tell whether a path is a pipe, a device, or a descriptor such as /dev/stdout."""
    is_descriptor = re.match(r"/dev/(stdout|stderr|fd/)|/proc/", os.path.abspath(path))
    return bool(is_descriptor) or (os.path.exists(path) and not os.path.isfile(path))


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file so that neither a reader nor a crash finds it half written.

    A symbolic link stays a link, the file keeps its permissions, and a stream is appended to.
    """
    with file_errors(path):
        if is_stream(path):
            with path.open("ab") as stream:
                stream.write(data)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            with temporary.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(target, temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def update_lock(path: Path) -> Iterator[None]:
    """Hold a lock for updating a file. It is on the directory, because the file gets replaced."""
    directory = path.resolve().parent
    with file_errors(path):
        directory.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(directory, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no such locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
