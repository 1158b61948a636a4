"""Converts a patch to the form that dpkg-source, rpmbuild or Conan takes: unified, for -p1."""

import io
import re
from dataclasses import replace

from hipship.patches.author.commits import rewrite_patch
from hipship.patches.diff import FileDiff
from hipship.patches.patch import Patch
from hipship.patches.push import Push
from hipship.patches.snapshot import LINK, Changes, FileEntry
from hipship.util.errors import BadInputError

# Conan's patch program allows no offsets or prefixes but a/ and b/, and loses a rename's edits.
CONAN = "Conan"
_REMEDY = "Keep it from this format with X-Hipship-Formats, or ship the file with the packaging."


def convert_patch(outcome: Push, tool: str, leave_out: str | None = None) -> Patch | None:
    """Return the patch, rewritten if `tool` could misread it, or None if it changes nothing.

    `tool` is dpkg-source, rpmbuild or Conan. Changes to paths under `leave_out` are dropped.
    """
    patch = outcome.patch
    changes = {
        name: entry
        for name, entry in outcome.changes.items()
        if not (leave_out and name.startswith(leave_out))
    }
    if not changes:
        return None
    is_unusual = patch.why_dpkg_refuses or patch.fuzz or patch.directory or patch.diff.remarks
    is_cut = len(changes) < len(outcome.changes)
    before = {name: outcome.before.get(name) for name in changes}
    for_conan = tool == CONAN
    if for_conan or is_unusual or is_cut or outcome.has("line-endings"):
        description = patch.diff.header + patch.diff.remarks
        header = re.sub(rb"(?m)^(?=--- |\+\+\+ |@@ -)", b"> ", description)
        template = replace(patch, options=())
        patch = rewrite_patch(template, before, changes, header, renames=not for_conan)
    if any(file.binary for file in patch.files):
        raise BadInputError(
            f"{patch.name} changes a binary file, and {tool} takes no such patch", _REMEDY
        )
    if for_conan:
        _require_conan_takes(patch, before, changes)
    return patch


def _require_conan_takes(patch: Patch, before: Changes, after: Changes) -> None:
    for name, entry in after.items():
        if change := _change_conan_refuses(name, before[name], entry):
            message = f"{patch.name} {change}, {name}, and Conan takes no such patch"
            raise BadInputError(message, _REMEDY)
    for file in patch.files:
        name = patch.name_of(file)
        if problem := _line_ending_lost_by_conan(file, before.get(name)):
            raise BadInputError(
                f"{patch.name} adds a line to {name} {problem}, and Conan would change that",
                "Make the patch end that line like the others, or keep it from this format with "
                "X-Hipship-Formats.",
            )


def _line_ending_lost_by_conan(file: FileDiff, old: FileEntry | None) -> str | None:
    """Describe an added line whose line ending Conan's patch program would alter, or None.

    Conan ends every added line with a newline, and if all lines above agree, with their kind.
    """
    old_lines = io.BytesIO(old.data if old else b"").readlines()
    for hunk in file.hunks:
        position = max(hunk.old_start - 1, 0)
        above = {_ending(text) for text in old_lines[:position]}
        for line in hunk.lines:
            if line.tag != "+":
                above.add(_ending(line.text))
                continue
            endings = above - {b""}
            if not line.text.endswith(b"\n"):
                return "that has no newline at its end"
            if len(endings) == 1 and _ending(line.text) not in endings:
                return "whose line ending differs from those above it"
    return None


def _ending(line: bytes) -> bytes:
    return line[len(line.rstrip(b"\r\n")) :]


def _change_conan_refuses(name: str, old: FileEntry | None, new: FileEntry | None) -> str | None:
    if not name.isascii():
        return "changes a file whose name is not ASCII"
    if new and LINK in (new.mode, old and old.mode):
        return "changes a link"
    if (old and not old.data) or (new and not old and not new.data):
        return "changes an empty file"
    if old and new and old.data.splitlines() == new.data.splitlines():
        return "changes only the mode or the line endings of a file"
    if new and not old and new.data.decode(errors="ignore").encode() != new.data:
        return "adds a file that is not UTF-8"
    return None
