"""Loading a vendor's library in a child process, since it may abort, exit or hang."""

import json
import signal
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hipship.base import process

SECONDS = 30
_MARK = "hipship-trial:"
# It creates no handle of rocBLAS or hipBLASLt: without a GPU, that ends the process.
_PROGRAM = f"""
import ctypes, json, os, sys
facts = {{}}
try:
    library = ctypes.CDLL(sys.argv[1])
except OSError as error:
    facts["error"] = str(error)
else:
    if "libamdhip64" in os.path.basename(sys.argv[1]) and hasattr(library, "hipGetDeviceCount"):
        count = ctypes.c_int()
        facts["devices"] = 0 if library.hipGetDeviceCount(ctypes.byref(count)) else count.value
print("\\n{_MARK}" + json.dumps(facts), flush=True)
os._exit(0)
"""


@dataclass(frozen=True)
class LoadResult:
    error: str | None = None
    # The GPUs that a HIP runtime counts.
    devices: int | None = None


def try_loading(library: Path, environ: Mapping[str, str]) -> LoadResult:
    command: process.Command = [sys.executable, "-I", "-S", "-c", _PROGRAM, library]
    result = process.run(command, env=environ, timeout=SECONDS)
    if _MARK in result.stdout:
        return LoadResult(**json.loads(result.stdout.rpartition(_MARK)[2].partition("\n")[0]))
    if result.timed_out:
        return LoadResult(f"it hangs for more than {SECONDS} s")
    how = signal.strsignal(-result.status) if result.status < 0 else f"status {result.status}"
    last_words = result.stderr.strip().rpartition("\n")[2]
    return LoadResult(f"it ends the process ({how})" + (f": {last_words}" if last_words else ""))
