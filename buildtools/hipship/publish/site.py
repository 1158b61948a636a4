"""Adding files to the site. Nothing is written unless all can be, and nothing is taken away."""

import fcntl
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hipship.artifacts.manifest import SBOM_SUFFIX, sbom_of
from hipship.build.source import LEDGER_NAME
from hipship.patches.findings import listed
from hipship.publish.distributions import (
    Distribution,
    files_under,
    read_distribution,
    read_published,
)
from hipship.publish.front_page import Offer, front_page, offers_in
from hipship.publish.ledger import Ledger, LedgerEntry, read_ledger
from hipship.publish.simple_index import index_pages, is_own_page
from hipship.util import progress
from hipship.util.documents import write_document
from hipship.util.errors import BadInputError
from hipship.util.files import copying, replacing, sha256_of

_MOST_NAMED = 10
_OTHER_OUTPUT = "Choose another --output, such as a new directory within this one."
# What `replacing` calls each kind of the site's files until it is complete.
_PARTIAL = re.compile(
    rf"\.(index\.(html|json)|{LEDGER_NAME}|.+\.(whl|tar\.gz)(\.metadata|{SBOM_SUFFIX})?)"
    r"\.\d+\.partial"
)


@dataclass(frozen=True)
class Published:
    ledger: Ledger
    added: list[LedgerEntry]
    offers: list[Offer]


def publish_to(site: Path, places: Sequence[Path], url: str | None) -> Published:
    url = None if url is None else _checked_url(url)
    given = [found for place in places for found in _distributions_in(place)]
    _refuse_untracked(given)
    with _locked(site):
        earlier = read_ledger(site)
        known = {entry.path for entry in earlier.files}
        left = list(_unrecorded(site, known))
        entries = {entry.path: entry for entry in (*earlier.files, *(f.entry for f in left))}
        _refuse_other_bytes(given, list(entries.values()), site)
        # A file that is given again may bring a manifest or an SBOM that the site's copy lacked.
        sources = {found.entry.path: found for found in (*left, *given)}
        for path, found in sources.items():
            entries[path] = _better(entries.get(path, found.entry), found.entry)
        files = sorted(entries.values(), key=lambda entry: entry.order)
        ledger, offers = Ledger(url=url or earlier.url, files=files), list(offers_in(files))
        pages = {**dict(index_pages(files)), "index.html": front_page(offers, ledger.url)}
        new = [found for found in given if found.entry.path not in known]
        _refuse_others_files(site, list(pages), new)
        _remove_partial_files(site)
        # In this order, whenever a run is killed, no page names what is not there.
        for path, found in sources.items():
            _add(found, site / path)
        write_document(site / LEDGER_NAME, ledger)
        for path, text in pages.items():
            _update(site / path, text.encode())
    if gone := [entry.path for entry in files if not (site / entry.path).exists()]:
        progress.note(f"still listed, but no longer in {site}: {gone[0]} ({len(gone)} in all)")
    return Published(ledger, [entry for entry in files if entry.path not in known], offers)


def _checked_url(text: str) -> str:
    url, remedy = text.strip(), "Give one such as https://example.org/wheels/."
    if not re.fullmatch(r"(?i)(https?://[\w\[]|file:///)[^\s?#]*", url):
        raise BadInputError(f"--url: {text!r} is no address of a folder", remedy)
    if "@" in url.split("/")[2]:
        raise BadInputError("--url has a user's name or password, which the page would show")
    return url.removesuffix("index.html").rstrip("/") + "/"


def _distributions_in(place: Path) -> list[Distribution]:
    found = list(filter(None, (read_distribution(file, place) for file in files_under(place))))
    if not found:
        raise BadInputError(
            f"there is no wheel or sdist in {place}"
            if place.exists()
            else f"{place} does not exist",
            "Name the folder that `hipship build` filled. The site's folder is --output.",
        )
    return found


def _unrecorded(site: Path, known: set[str]) -> Iterator[Distribution]:
    """What a run that was killed left, or all if the ledger is lost. It may have been served."""
    for file in files_under(site):
        if str(file.relative_to(site)) not in known and (found := read_published(file, site)):
            yield found


def _better(old: LedgerEntry, new: LedgerEntry) -> LedgerEntry:
    """Of two entries for the same bytes, all that either knows."""
    return new.model_copy(update={name: value for name, value in old if value})


def _refuse_other_bytes(
    given: Sequence[Distribution], published: Sequence[LedgerEntry], site: Path
) -> None:
    earlier = {entry.identity: entry for entry in published}
    firsts: dict[object, Distribution] = {}
    for found in given:
        entry = found.entry
        if (other := earlier.get(entry.identity, entry)).sha256 != entry.sha256:
            raise BadInputError(
                f"{found.file} has other bytes than {site / other.path}: "
                "a published file is never replaced",
                "Installers and lock files keep its hash. Give the new build a new version.",
            )
        if (first := firsts.setdefault(entry.identity, found)).entry.sha256 != entry.sha256:
            raise BadInputError(
                f"{first.file} and {found.file} differ, but both would be {entry.path}",
                "Name only one of them, or tell them apart with build.local-version.",
            )


def _refuse_untracked(given: Sequence[Distribution]) -> None:
    for found in given:
        if found.untracked:
            names = listed(found.untracked, _MOST_NAMED)
            raise BadInputError(
                f"{found.file} was made from files that git does not track: {names}",
                "Commit or ignore them, and build again. Or name only the wheels.",
            )


def _refuse_others_files(site: Path, pages: Sequence[str], new: Sequence[Distribution]) -> None:
    """The site may share its directory, as with docs/. `new` are the files not in the ledger."""
    for file in (site / page for page in pages):
        if os.path.lexists(file) and not (file.is_file() and is_own_page(file.read_bytes())):
            raise BadInputError(f"{file} is not hipship's page", _OTHER_OUTPUT)
    for entry in (found.entry for found in new):
        hashes = {entry.path: entry.sha256, f"{entry.path}.metadata": entry.metadata_sha256}
        for path, sha256 in hashes.items():
            file = site / path
            is_same = file.is_file() and sha256_of(file) == sha256
            if sha256 and os.path.lexists(file) and not is_same:
                raise BadInputError(f"{file} is in the way, and is not hipship's", _OTHER_OUTPUT)


def _remove_partial_files(site: Path) -> None:
    """Remove what a killed run left of the files that it was writing."""
    for pattern in (".*.partial", "*/.*.partial", "*/*/.*.partial"):
        for file in site.glob(pattern):
            if _PARTIAL.fullmatch(file.name):
                file.unlink()


def _add(found: Distribution, target: Path) -> None:
    """Also brings back a copy that was deleted or damaged."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if not target.exists() or sha256_of(target) != found.entry.sha256:
        with found.file.open("rb") as original, replacing(target) as copy:
            digest = hashlib.sha256()
            while chunk := original.read(1 << 20):
                digest.update(chunk)
                copy.write(chunk)
            if digest.hexdigest() != found.entry.sha256:
                raise BadInputError(f"{found.file} changed while it was read", "Run this again.")
    if found.entry.metadata_sha256:
        _update(target.with_name(f"{target.name}.metadata"), found.metadata)
    if found.entry.has_sbom and not sbom_of(target).exists():
        with copying({sbom_of(found.file): sbom_of(target)}):
            pass


def _update(file: Path, data: bytes) -> None:
    """A file that is right keeps its date, so that an upload skips it."""
    if not file.exists() or file.read_bytes() != data:
        file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as stream:
            stream.write(data)


@contextmanager
def _locked(site: Path) -> Iterator[None]:
    """The folder itself is the lock, so no lock file gets published."""
    if site.exists() and not site.is_dir():
        raise BadInputError(f"--output: {site} is no folder")
    site.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(site, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
