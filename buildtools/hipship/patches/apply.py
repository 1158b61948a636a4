"""Applying patches to a throw-away copy of the source."""

from collections.abc import Iterable
from pathlib import Path

from hipship.base import process
from hipship.base.diagnose import failure
from hipship.base.errors import StepFailedError
from hipship.patches.series import Patch

_STRICTLY = ("--fuzz=0", "--force", "--no-backup-if-mismatch", "--reject-file=-", "--get=0")


def apply_patches(patches: Iterable[Patch], tree: Path) -> str:
    """Returns what `patch` printed, offsets included. A failure leaves `tree` half patched."""
    transcript = ""
    for patch in patches:
        # patch obeys the last -p, so a series line overrides ours.
        command = ["patch", *_STRICTLY, "-p1", *patch.options]
        result = process.run(command, cwd=tree, stdin=patch.contents)
        if not result.ok:
            error = failure(f"patch {patch.name}", result.output)
            if not isinstance(error, StepFailedError):
                raise error
            raise StepFailedError(
                f"patch {patch.name} does not apply: {_complaint(result.output)}",
                "Refresh it against the source. Fuzz is never allowed.",
            )
        transcript += f"applied {patch.name}\n{result.stdout}"
    return transcript


def _complaint(output: str) -> str:
    """The first file that failed, with the reason."""
    lines = output.splitlines()
    file = ""
    for line in lines:
        if line.startswith("patching file "):
            file = line.removeprefix("patching file ") + ": "
        elif line.startswith("can't find file"):
            names = [other[5:].split("\t")[0] for other in lines if other.startswith("|--- ")]
            return f"the source has no file {names[0]}" if names else line
        elif "succeeded" not in line and not line.startswith("(Stripping"):
            return file + line
    return output
