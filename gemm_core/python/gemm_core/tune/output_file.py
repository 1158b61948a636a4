"""Writes `gemm-core tune --o FILE`: tune_gemm.py's YAML, with one line for each tuned shape."""

import itertools
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from gemm_core._errors import InputError, file_errors
from gemm_core._files import is_stream, update_lock, write_atomically
from gemm_core.tune.tuning_file import TuningEntry, shape_json

_HEADER = "# gemm-core tune, format 1"
_FIRST_RESULT = ", 'backend': "


def _scalar(value: object) -> str:
    if isinstance(value, str):
        return "'" + re.sub(r"[^\w. -]", "", value, flags=re.ASCII) + "'"
    return "null" if value is None else str(value).lower()


def line_of(entry: TuningEntry) -> str:
    """Format a tuning result as a YAML line, with the best Triton config even if Triton lost."""
    shape, config = shape_json(entry.shape), entry.triton_config
    values = {key.upper(): shape.pop(key) for key in "mnk"}
    values |= {f"rowMajor{key}": "N" if shape.pop(f"col_{key.lower()}", 0) else "T" for key in "AB"}
    values |= shape | {"gpu": entry.device.rpartition(" (")[0], "backend": entry.source}
    values |= {"tuned": not entry.is_default, "us": entry.microseconds}
    values |= {"default_us": entry.default_microseconds}
    if entry.shape.calls > 1:
        values["calls"] = entry.shape.calls
    if config:
        values |= config._asdict()
    pairs = ", ".join(f"'{key}': {_scalar(value)}" for key, value in values.items())
    teraflops = entry.shape.flops / entry.microseconds / 1e6
    return f"- {{{pairs}}} # {teraflops:.4g} TFLOPS, {_scalar(entry.kernel)[1:-1]}"


def text_of(lines: Iterable[str]) -> bytes:
    return "\n".join([_HEADER, *(list(lines) or ["[]"]), ""]).encode()


def _text_in(path: Path) -> str:
    with file_errors(path):
        if not path.exists() or is_stream(path):
            return ""
        return path.read_text("utf-8-sig", "replace")


def _entry_lines(text: str) -> list[str]:
    return [line for line in text.splitlines()[1:] if line.strip() not in ("", "[]")]


def _is_our_yaml(text: str) -> bool:
    return text.partition("\n")[0].rstrip() == _HEADER and all(
        line.startswith("- {") and _FIRST_RESULT in line for line in _entry_lines(text)
    )


def check_output(path: Path, inputs: Iterable[str], stores: Iterable[Path], as_csv: bool) -> None:
    """Refuse an --o path that is no file, or would replace an input, the tuning file or journal."""
    target = os.path.realpath(path)
    if target in map(os.path.realpath, stores):
        raise InputError(f"--o needs a file of its own, and {path} is the tuning file or journal")
    if target in map(os.path.realpath, inputs) and (as_csv or not _is_our_yaml(_text_in(path))):
        raise InputError(f"--o would replace the input {path}; name another file")
    if os.path.isdir(path) or (is_stream(path) and not as_csv):
        raise InputError(f"--o must name a file, and {path} is not one")


def back_up_foreign_file(
    path: Path, is_ours: Callable[[str], bool], note: Callable[[str], None]
) -> None:
    """Rename the file to FILE.N.bak if it has anything that the tuner did not write."""
    if (text := _text_in(path)).strip() and not is_ours(text):
        names = (Path(f"{path}.{number}.bak") for number in itertools.count(1))
        with file_errors(path):
            moved_to = path.rename(next(name for name in names if not os.path.lexists(name)))
        note(f"the earlier {path} is now {moved_to}")


def add_to_file(path: Path, entries: Iterable[TuningEntry], note: Callable[[str], None]) -> None:
    """Add tuning results to the --o YAML file, keeping earlier runs' lines for other shapes."""
    with update_lock(path):
        back_up_foreign_file(path, _is_our_yaml, note)
        lines = [*_entry_lines(_text_in(path)), *map(line_of, entries)]
        latest = {line.partition(_FIRST_RESULT)[0]: line for line in lines}
        write_atomically(path, text_of(latest.values()))
