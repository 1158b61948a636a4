"""Reads the tuning files that a command names, and picks the entries of one setup."""

from collections.abc import Iterable
from pathlib import Path

from gemm_core._errors import InputError
from gemm_core.tune.entries import Entry
from gemm_core.tune.tuning_file import Tunings, read_tunings


def merged(paths: Iterable[Path], notes: list[str]) -> Tunings:
    """Of two entries for one problem and setup, that of the later file wins."""
    tunings = Tunings()
    for path in paths:
        found = read_tunings(path)
        notes += [
            f"{path}:{number}: this line is damaged, and is left out"
            for number in found.damaged_lines[:20]
        ]
        missing = {each.code_name for each in found.entries} - {"", *found.code, *tunings.code}
        notes += [
            f"{path}: {each.shape} is left out: its code is missing"
            for each in found.entries
            if each.code_name in missing
        ]
        found.entries = [each for each in found.entries if each.code_name not in missing]
        tunings.add(found)
    return tunings


def of_device(entries: list[Entry], device: str | None) -> list[Entry]:
    chosen = [each for each in entries if (device or "").lower() in each.device.lower()]
    if not chosen:
        devices = "; ".join(sorted({each.device for each in entries})) or "nothing"
        raise InputError(f"there is no entry{f' for {device}' if device else ''}; tuned: {devices}")
    return chosen


def of_one_setup(entries: list[Entry], device: str | None, notes: list[str]) -> list[Entry]:
    """Another library's file is for one GPU and one version. The latest version is taken."""
    chosen = of_device(entries, device)
    if len(devices := sorted({each.device for each in chosen})) > 1:
        raise InputError(f"choose one with --device: {'; '.join(devices)}")
    latest = [each for each in chosen if each.all_libraries == chosen[0].all_libraries]
    if older := len(chosen) - len(latest):
        notes.append(f"left out, as tuned with other versions of the libraries: {older} entries")
    return latest
