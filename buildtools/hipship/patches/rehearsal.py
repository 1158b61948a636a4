"""Running patch ahead, on many patches at once: starting it costs more than its work."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from hipship.patches.diff.model import Hunk
from hipship.patches.patch import Patch
from hipship.patches.programs import Patched, run_patch
from hipship.patches.snapshot import Snapshot
from hipship.patches.targets import plain_name, why_unsafe


@dataclass
class DryRun:
    """A result is used only for the very contents, hunks and fuzz that it was made from."""

    # By the identity of the list of hunks, which each entry keeps alive.
    results: dict[int, tuple[bytes, Sequence[Hunk], int, Patched]] = field(default_factory=dict)

    @classmethod
    def of(cls, patches: Sequence[Patch], tree: Snapshot, fuzz: int) -> "DryRun":
        """One run for the first change to every file, one for the second, and so on."""
        changes = defaultdict(list)
        for patch in patches:
            for file in patch.files:
                if file.hunks and not why_unsafe(name := plain_name(file, patch)):
                    changes[name].append((name, file.hunks))
        contents = {name: entry.data if (entry := tree.get(name)) else b"" for name in changes}
        rehearsal = cls()
        for wave in zip_longest(*changes.values()):
            jobs = {name: (contents[name], hunks) for name, hunks in filter(None, wave)}
            for name, result in zip(jobs, run_patch(list(jobs.values()), fuzz), strict=True):
                rehearsal.results[id(jobs[name][1])] = (*jobs[name], fuzz, result)
                contents[name] = contents[name] if result.failed else result.data
        return rehearsal

    def run_patch(self, jobs: Sequence[tuple[bytes, Sequence[Hunk]]], fuzz: int) -> list[Patched]:
        known = [self.results.get(id(hunks)) for _, hunks in jobs]
        pairs = zip(jobs, known, strict=True)
        found = [each[3] for job, each in pairs if each and each[:3] == (*job, fuzz)]
        return found if len(found) == len(jobs) else run_patch(jobs, fuzz)
