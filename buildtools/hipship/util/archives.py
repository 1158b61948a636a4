"""Unpacks and lists source archives, and reads the heading of a debian/changelog."""

import logging
import os
import re
import stat
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hipship.util import process
from hipship.util.errors import BadInputError
from hipship.util.files import read_user_text, remove_tree

# The lines that dpkg ignores: shell and C comments, and keywords such as $Id$.
_CHANGELOG_COMMENT = re.compile(r"# |/\*.*\*/|\$\w+:.*\$")


class ChangelogHead(NamedTuple):
    source: str
    version: str
    upstream_version: str


def read_changelog_head(file: Path) -> ChangelogHead | None:
    """Return the newest entry's package and version, or None if there is no valid heading."""
    if not file.is_file():
        return None
    from debian.changelog import Changelog  # Slow to import.

    # Given more, the parser would skip a broken heading. It warns that the entry is cut short.
    lines = map(str.strip, read_user_text(file).split("\n"))
    heading = next((line for line in lines if line and not _CHANGELOG_COMMENT.match(line)), "")
    logging.getLogger("debian.changelog").disabled = True
    with suppress(IndexError, ValueError):  # The file is empty, or the version is invalid.
        entry = Changelog(heading, strict=False)[0]
        if entry.package and (version := entry.version):
            return ChangelogHead(entry.package, str(version), str(version.upstream_version))
    return None


def is_zip(archive: Path) -> bool:
    return zipfile.is_zipfile(archive) and ".tar" not in archive.name


def untar(archive: Path, directory: Path) -> Path:
    """Unpack a tar archive into `directory`, and return the top of the source in it."""
    # GNU tar keeps members inside the directory, and knows every compression.
    options = ["--extract", "--force-local", "--no-same-owner", f"--directory={directory}"]
    result = process.run(["tar", *options, f"--file={archive}"], env={"TAR_OPTIONS": ""})
    if not result.ok or not any(directory.iterdir()):
        cause = result.stderr.strip().partition("\n")[0] or "it is empty"
        raise BadInputError(f"{archive}: not a whole tar or zip archive: {cause}")
    return _unwrapped(directory)


def unzip(archive: Path, directory: Path) -> Path:
    """Unpack a zip archive into `directory`, and return the top of the source in it."""
    links = []
    try:
        with zipfile.ZipFile(archive) as members:
            for member in members.infolist():
                file, mode = Path(members.extract(member, directory)), member.external_attr >> 16
                if stat.S_ISLNK(mode):
                    links.append(file)
                elif mode & stat.S_IXUSR:
                    file.chmod(0o755)
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise BadInputError(f"{archive}: not a whole zip archive: {error}") from error
    # Links are made last, so that no member is written through one.
    for link, target in {link: os.fsdecode(link.read_bytes()) for link in links}.items():
        link.unlink()
        link.symlink_to(target)
    remove_tree(directory / "__MACOSX")
    return _unwrapped(directory)


def files_from_archives(directory: Path) -> set[str]:
    """Return the files of `directory` that came from the archives beside it.

    Those are NAME-1.0.tar.* or .zip for a directory NAME-1.0, or the tarballs of the source
    package that its debian/changelog names. Files that the package's patches added count too.
    """
    patterns = []
    # Without a version in its name, an archive would be someone's backup, ignored files and all.
    if re.search(r"-v?\d+\.\d", directory.name):
        patterns.append(rf"{re.escape(directory.name)}\.(tar(\.\w+)?|tgz|zip)")
    if head := read_changelog_head(directory / "debian/changelog"):
        upstream, full = re.escape(head.upstream_version), re.escape(head.version.split(":")[-1])
        kinds = rf"{upstream}\.orig(-[\w-]+)?|{full}(\.debian)?"
        patterns.append(rf"{re.escape(head.source)}_({kinds})\.tar\.\w+")
    pattern = re.compile("|".join(patterns))
    archives = [file for file in directory.parent.glob("*") if pattern.fullmatch(file.name)]
    names: set[str] = set()
    for archive in archives:
        # NAME_1.0.orig-extra.tar.gz is unpacked in extra/.
        component = re.search(r"\.orig-([\w-]+)\.tar", archive.name)
        inside = f"{component[1]}/" if component else ""
        names.update(inside + name for name in _members(archive))
    if any(".orig." in archive.name for archive in archives):
        # dpkg-source copies only the upstream tarball to where it unpacks.
        packaging = (str(file.relative_to(directory)) for file in directory.glob("debian/**/*"))
        names.update(name for name in packaging if "/." not in name)
        if (applied := directory / ".pc/applied-patches").is_file():
            for patch in read_user_text(applied).splitlines():
                backups = applied.parent / patch
                names.update(str(file.relative_to(backups)) for file in backups.rglob("*"))
    paths = {name: directory / name for name in names}
    return {name for name, path in paths.items() if path.is_file() or path.is_symlink()}


def _members(archive: Path) -> list[str]:
    """Return the paths of an archive's files, without the one top directory that wraps them."""
    if is_zip(archive):
        with zipfile.ZipFile(archive) as members:
            listed = members.namelist()
    else:
        options = ["--list", "--force-local", "--quoting-style=literal", f"--file={archive}"]
        listed = process.run(["tar", *options], env={"TAR_OPTIONS": ""}).stdout.splitlines()
    paths = [Path(name).parts for name in listed if not name.endswith("/")]
    paths = [parts for parts in paths if parts and parts[0] != "/" and ".." not in parts]
    is_wrapped = len({parts[0] for parts in paths}) == 1 and ".debian." not in archive.name
    return ["/".join(parts[1:] if is_wrapped else parts) for parts in paths]


def _unwrapped(directory: Path) -> Path:
    """Return the only entry of `directory` if that is a directory, or else `directory`."""
    tops = list(directory.iterdir())
    is_wrapped = len(tops) == 1 and tops[0].is_dir() and not tops[0].is_symlink()
    return tops[0] if is_wrapped else directory
