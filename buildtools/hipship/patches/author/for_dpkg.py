"""A selection of patches in the form that dpkg-source takes."""

import re
from collections.abc import Sequence
from dataclasses import replace

from hipship.base.errors import BadInputError
from hipship.patches.author.history import rewritten
from hipship.patches.patch import packed
from hipship.patches.push import Push
from hipship.patches.snapshot import Entry


def patches_for_dpkg(pushes: Sequence[Push]) -> dict[str, Entry]:
    """By name. One that dpkg-source could read otherwise than we do is written anew."""
    files = {}
    for outcome in pushes:
        patch, changes = outcome.patch, outcome.changes
        if any(file.binary for file in patch.files):
            raise BadInputError(
                f"{patch.name} changes a binary file, and dpkg-source takes no such patch",
                "Keep it from debs with X-Hipship-Formats, or ship the file in debian/.",
            )
        saved = packed(patch.name, patch.contents)
        if patch.why_dpkg_refuses or patch.diff.remarks or outcome.has("line-endings"):
            before = {name: outcome.before.get(name) for name in changes}
            header = re.sub(
                rb"(?m)^(?=--- |\+\+\+ |@@ -)", b"> ", patch.diff.header + patch.diff.remarks
            )
            saved = rewritten(replace(patch, options=()), before, changes, header).saved
        files[patch.name] = Entry(saved)
    return files
