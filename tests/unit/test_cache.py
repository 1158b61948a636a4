"""The cache, atomic writes and the download store, also when a run fails or is killed."""

import errno
import hashlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from hipship.util.downloads import DownloadStore, PinnedFile
from hipship.util.errors import MachineError, StepFailedError, translate_os_errors
from hipship.util.files import atomic_write

KEY = 64 * "a"
CONTENTS = b"a package"
PINNED = PinnedFile(path="pool/a.deb", size=9, sha256=hashlib.sha256(CONTENTS).hexdigest())


def run_until_killed(code, path):
    prelude = "import os, sys; from pathlib import Path; path = Path(sys.argv[1])\n"
    assert subprocess.run([sys.executable, "-c", prelude + code, path]).returncode == -9


def test_a_failed_entry_leaves_nothing(cache):
    def fill(entry):
        (entry / "half").touch()
        raise OSError(errno.ENOSPC, "No space left on device", str(entry))

    with pytest.raises(MachineError, match="no space left"), translate_os_errors():
        cache.entry("probes", KEY, fill)
    assert not [*cache.root.glob("probes/*"), *cache.root.glob("tmp/*")]


def test_a_killed_run_leaves_no_entry_and_the_next_one_cleans_up(cache):
    run_until_killed(
        "from hipship.util.cache import Cache\n"
        "Cache(path).entry('probes', 64 * 'a', lambda entry: os.kill(os.getpid(), 9))",
        cache.root,
    )
    assert not list(cache.root.glob("probes/*"))
    with cache.scratch() as in_use:
        assert len(list(cache.root.glob("tmp/*"))) == 2
        cache.sweep()
        assert list(cache.root.glob("tmp/*")) == [in_use]
    assert (cache.entry("probes", KEY, lambda entry: (entry / "x").touch()) / "x").exists()


def test_an_entry_is_filled_once(cache):
    fills = []
    with ThreadPoolExecutor(8) as pool:
        entries = set(pool.map(lambda _: cache.entry("probes", KEY, fills.append), range(8)))
    assert len(fills) == len(entries) == 1


def test_a_kill_while_writing_keeps_the_old_file_and_adds_none(tmp_path):
    (tmp_path / "demo.whl").write_text("old")
    run_until_killed(
        "from hipship.util.files import atomic_write\n"
        "with atomic_write(path) as stream:\n"
        "    stream.write(bytes(1 << 20)); os.kill(os.getpid(), 9)",
        tmp_path / "demo.whl",
    )
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"demo.whl": "old"}


def test_files_are_replaced_where_nameless_ones_are_unsupported(tmp_path, monkeypatch):
    monkeypatch.setattr("os.O_TMPFILE", 0)
    with atomic_write(tmp_path / "demo.whl") as stream:
        stream.write(b"new")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"demo.whl": "new"}


def test_a_download_with_the_wrong_hash_is_never_kept(cache, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)  # Between the attempts.
    with pytest.raises(StepFailedError, match=r"a\.deb .* wrong SHA-256"):
        DownloadStore(cache).fetch("x", [PINNED], lambda to: to[PINNED].write_bytes(b"b package"))
    assert not [file for file in cache.root.glob("downloads/**/*") if file.is_file()]


def test_a_damaged_file_in_the_store_is_downloaded_again(cache):
    downloads = []

    def transport(targets):
        downloads.append(targets[PINNED].write_bytes(CONTENTS))

    for _ in range(2):
        DownloadStore(cache).fetch("x", [PINNED], transport)
    assert len(downloads) == 1
    DownloadStore(cache).path_of(PINNED).write_bytes(b"b package")
    DownloadStore(cache).fetch("x", [PINNED], transport)
    assert DownloadStore(cache).path_of(PINNED).read_bytes() == CONTENTS
