"""Finding wheels and sdists, and reading what an index says of each."""

import hashlib
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from hipship.artifacts.manifest import Manifest, checked_manifest, sbom_of
from hipship.config.wheels import ALL_GROUPS
from hipship.formats.base import UNPUBLISHED
from hipship.publish.ledger import LedgerEntry
from hipship.registry import UNIVERSAL
from hipship.util.errors import BadInputError
from hipship.util.files import TEXT_LIMIT, sha256_of

_INDEX = re.compile(rf"(rocm|cuda)\d[\w.+-]*|{UNIVERSAL}(-[\w.+-]+)?", re.ASCII)
# zipfile raises a RuntimeError for a password or an unknown compression.
_UNREADABLE = (
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class Distribution:
    file: Path
    entry: LedgerEntry
    metadata: bytes
    # The files of an sdist's source that git did not track.
    untracked: Sequence[str]


def files_under(place: Path) -> Iterator[Path]:
    """Possible distributions. Hidden folders, such as .previous or a .venv, are passed over."""
    if place.is_file():
        yield place
    for parent, directories, names in os.walk(place):
        directories[:] = sorted(name for name in directories if not name.startswith("."))
        for name in sorted(names):
            if name.endswith((".whl", ".tar.gz")) and not name.startswith("."):
                yield Path(parent, name)


def read_distribution(file: Path, place: Path) -> Distribution | None:
    """None for a file that is no Python package, such as a .deb's source."""
    manifest, is_wheel = checked_manifest(file), file.suffix == ".whl"
    if not is_wheel and (not file.name.endswith(".tar.gz") or _is_for_another_format(manifest)):
        return None
    try:
        metadata = _wheel_metadata(file) if is_wheel else _sdist_metadata(file)
        if metadata is None:
            return None
        untracked = manifest.untracked if manifest and not is_wheel else []
        if not (is_wheel or untracked) and UNPUBLISHED.encode() in metadata:
            untracked = ["see `git status`"]  # `patch export` writes no manifest.
        return Distribution(file, _entry(file, place, metadata, manifest), metadata, untracked)
    except _UNREADABLE as error:
        reason = str(error).partition("\n")[0] or "it is cut short"
        kind = "wheel" if is_wheel else "sdist"
        raise BadInputError(f"{file} is no valid {kind}: {reason}") from error


def read_published(file: Path, site: Path) -> Distribution | None:
    """None unless it lies where a run would have put it. Its index is the folder that it is in."""
    parts = file.relative_to(site).parts
    if len(parts) != 3 or not _INDEX.fullmatch(parts[0]):
        return None
    found = read_distribution(file, site)
    if not found or found.entry.project != parts[1]:
        return None
    return replace(found, entry=found.entry.model_copy(update={"index": parts[0]}))


def _is_for_another_format(manifest: Manifest | None) -> bool:
    return manifest is not None and manifest.format != "sdist"


def _wheel_metadata(file: Path) -> bytes:
    with zipfile.ZipFile(file) as wheel:
        names = [n for n in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n)]
        if len(names) != 1:
            raise ValueError(f"it has {len(names)} METADATA files")
        # What is published can't be mended.
        if damaged := wheel.testzip():
            raise ValueError(f"{damaged} is damaged")
        with wheel.open(names[0]) as stream:
            return _limited(stream)


def _sdist_metadata(file: Path) -> bytes | None:
    with tarfile.open(file, "r:gz") as sdist:
        top = file.name.removesuffix(".tar.gz")
        found = [each for each in sdist.getmembers() if each.name == f"{top}/PKG-INFO"]
        stream = sdist.extractfile(found[0]) if found and found[0].isfile() else None
        return _limited(stream) if stream else None


def _limited(stream: IO[bytes]) -> bytes:
    if len(data := stream.read(TEXT_LIMIT + 1)) > TEXT_LIMIT:
        raise ValueError(f"its metadata is larger than the limit of {TEXT_LIMIT >> 20} MiB")
    return data


def _entry(file: Path, place: Path, metadata: bytes, manifest: Manifest | None) -> LedgerEntry:
    is_wheel, fields = file.suffix == ".whl", parse_email(metadata)[0]
    project, version, *_ = (parse_wheel_filename if is_wheel else parse_sdist_filename)(file.name)
    stated = canonicalize_name(fields.get("name", "")), Version(fields.get("version", ""))
    if stated != (project, version):
        raise ValueError(f"its metadata is that of {stated[0]} {stated[1]}")
    if not re.fullmatch(r"\w[\w.+!-]*", file.name, re.ASCII):
        raise ValueError("its name has characters that installers refuse")
    requires = list(map(Requirement, fields.get("requires_dist", [])))
    groups = _groups(project, version, fields.get("provides_extra", []), requires)
    # The front page's command asks for no extra, or for that of all groups.
    wanted = (each for each in requires if _extras_of(each) in ([], [ALL_GROUPS] * bool(groups)))
    return LedgerEntry(
        index=_index_of(file, place, project, version, manifest),
        project=project,
        version=str(version),
        filename=file.name,
        size=file.stat().st_size,
        sha256=manifest.artifact.sha256 if manifest else sha256_of(file),
        metadata_sha256=hashlib.sha256(metadata).hexdigest() if is_wheel else None,
        requires_python=fields.get("requires_python"),
        summary=fields.get("summary", ""),
        requires=sorted({canonicalize_name(each.name) for each in wanted}),
        groups=groups,
        archs=manifest.archs if manifest and is_wheel else [],
        features=[name for name, is_on in manifest.features.items() if is_on] if manifest else [],
        rocm=[part.sdk.rocm for part in manifest.parts] if manifest else [],
        has_sbom=sbom_of(file).is_file(),
    )


def _extras_of(requirement: Requirement) -> list[str]:
    return re.findall(r'extra == "([^"]*)"', str(requirement.marker))


def _groups(
    project: str, version: Version, extras: Sequence[str], requires: Sequence[Requirement]
) -> list[str]:
    """Other projects have plugins called PROJECT-EXTRA too, but `all` doesn't pin them."""
    pinned = {
        canonicalize_name(each.name)
        for each in requires
        if each.specifier == f"=={version}" and _extras_of(each) == [ALL_GROUPS]
    }
    return [extra for extra in extras if f"{project}-{extra}" in pinned]


def _index_of(
    file: Path, place: Path, project: str, version: Version, manifest: Manifest | None
) -> str:
    """By the manifest, else by a folder's name, else by the local version."""
    if manifest and manifest.parts:
        # Installers tell Pythons apart by themselves.
        return re.sub(r"-py\d[^-]*", "", manifest.cell)
    if manifest:
        sdk = manifest.sdk
        return sdk.name if sdk.cuda else f"rocm{sdk.name if sdk.name[0].isdigit() else sdk.rocm}"
    top = Path(os.path.abspath(place if place.is_dir() else place.parent))
    directories = [top.name, *Path(os.path.abspath(file)).relative_to(top).parent.parts]
    # In a site, the last folder is the project's, which may be named like an index.
    directories = directories[:-1] if directories[-1] == project else directories
    in_version = re.findall(r"rocm\d+\.\d+|cuda\d+", version.local or "")
    return next(filter(_INDEX.fullmatch, [*reversed(directories), *in_version, UNIVERSAL]))
