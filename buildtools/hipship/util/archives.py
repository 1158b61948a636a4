"""Unpacking source archives. One folder that wraps all the rest is not part of the source."""

import os
import re
import stat
import zipfile
import zlib
from pathlib import Path

from hipship.util import process
from hipship.util.errors import BadInputError
from hipship.util.files import read_user_text, remove_tree


def is_zip(archive: Path) -> bool:
    return zipfile.is_zipfile(archive) and ".tar" not in archive.name


def untar(archive: Path, directory: Path) -> Path:
    # GNU tar keeps members inside the folder, and knows every compression.
    options = ["--extract", "--force-local", "--no-same-owner", f"--directory={directory}"]
    result = process.run(["tar", *options, f"--file={archive}"], env={"TAR_OPTIONS": ""})
    if not result.ok or not any(directory.iterdir()):
        cause = result.stderr.strip().partition("\n")[0] or "it is empty"
        raise BadInputError(f"{archive}: not a whole tar or zip archive: {cause}")
    return _unwrapped(directory)


def unzip(archive: Path, directory: Path) -> Path:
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
    # Last, so that no member is written through one.
    for link, target in {link: os.fsdecode(link.read_bytes()) for link in links}.items():
        link.unlink()
        link.symlink_to(target)
    remove_tree(directory / "__MACOSX")
    return _unwrapped(directory)


def members_beside(directory: Path) -> set[str]:
    """Return those files of `folder` that are members of the archives that it came from.

    These lie beside it: NAME-1.0.tar.* or .zip for a directory NAME-1.0, or the tarballs of the
    source package that its debian/changelog names, together with what their patches added.
    """
    # Without a version in its name it would be someone's backup, ignored files and all.
    is_release = re.search(r"-v?\d+\.\d", directory.name)
    patterns = [rf"{re.escape(directory.name)}\.(tar(\.\w+)?|tgz|zip)"] if is_release else []
    names: set[str] = set()
    changelog = directory / "debian/changelog"
    if changelog.is_file() and (
        head := re.match(r"(\S+) \((?:\d+:)?(\S+)\)", read_user_text(changelog))
    ):
        full, upstream = re.escape(head[2]), re.escape(head[2].rsplit("-", 1)[0])
        kinds = rf"{upstream}\.orig(-[\w-]+)?|{full}(\.debian)?"
        patterns.append(rf"{re.escape(head[1])}_({kinds})\.tar\.\w+")
    archives = [
        file for file in directory.parent.glob("*") if re.fullmatch("|".join(patterns), file.name)
    ]
    for archive in archives:
        # NAME_1.0.orig-extra.tar.gz is unpacked in extra/.
        component = re.search(r"\.orig-([\w-]+)\.tar", archive.name)
        inside = f"{component[1]}/" if component else ""
        names.update(inside + name for name in _members(archive))
    if any(".orig." in archive.name for archive in archives):
        # dpkg-source copies only the upstream tarball to where it unpacks.
        packaging = (str(file.relative_to(directory)) for file in directory.glob("debian/**/*"))
        names.update(name for name in packaging if "/." not in name)
        applied = directory / ".pc/applied-patches"
        for patch in read_user_text(applied).splitlines() if applied.is_file() else ():
            backups = applied.parent / patch
            names.update(str(file.relative_to(backups)) for file in backups.rglob("*"))
    return {
        name for name in names if (directory / name).is_file() or (directory / name).is_symlink()
    }


def _members(archive: Path) -> list[str]:
    """Return the names in an archive, as they are once it is unpacked."""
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
    tops = list(directory.iterdir())
    is_wrapped = len(tops) == 1 and tops[0].is_dir() and not tops[0].is_symlink()
    return tops[0] if is_wrapped else directory
