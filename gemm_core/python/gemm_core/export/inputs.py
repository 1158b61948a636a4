"""Reads the tuning files that a command names, and picks the entries of one setup."""

from collections.abc import Iterable
from pathlib import Path

from gemm_core._errors import InputError
from gemm_core.tune.entries import TuningEntry
from gemm_core.tune.tuning_file import Tunings, read_tunings


def merged(paths: Iterable[Path], notes: list[str]) -> Tunings:
    """Read and merge tuning files. For the same problem and setup, the later file wins."""
    tunings = Tunings()
    for path in paths:
        found = read_tunings(path)
        notes += [
            f"{path}:{number}: this line is damaged, and is left out"
            for number in found.damaged_lines[:20]
        ]
        missing = {entry.code_name for entry in found.entries} - {"", *found.code, *tunings.code}
        notes += [
            f"{path}: {entry.shape} is left out: its code is missing"
            for entry in found.entries
            if entry.code_name in missing
        ]
        found.entries = [entry for entry in found.entries if entry.code_name not in missing]
        tunings.add(found)
    return tunings


def of_device(entries: list[TuningEntry], device: str | None) -> list[TuningEntry]:
    """Return the entries whose device contains the text of --device."""
    chosen = [entry for entry in entries if (device or "").lower() in entry.device.lower()]
    if not chosen:
        devices = "; ".join(sorted({entry.device for entry in entries})) or "nothing"
        raise InputError(f"there is no entry{f' for {device}' if device else ''}; tuned: {devices}")
    return chosen


def of_one_setup(
    entries: list[TuningEntry], device: str | None, notes: list[str]
) -> list[TuningEntry]:
    """Return the entries for one GPU and the latest library versions, as exports need."""
    chosen = of_device(entries, device)
    if len(devices := sorted({entry.device for entry in chosen})) > 1:
        raise InputError(f"choose one with --device: {'; '.join(devices)}")
    latest = [entry for entry in chosen if entry.all_libraries == chosen[0].all_libraries]
    if older := len(chosen) - len(latest):
        notes.append(f"left out {older} entries that were tuned with other library versions")
    return latest
