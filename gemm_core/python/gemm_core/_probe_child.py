"""The child process of `gemm-core info`. GEMM_CORE_BACKENDS names the back end to probe.

It writes a line of JSON after each step, so that a crash loses only the later steps.
"""

import json
import os
import resource
import struct
import sys
from dataclasses import asdict

import gemm_core
from gemm_core._constants import BACKEND_MEMORIES

_SIZE = 16


def _test_gemm(backend: str, index: int) -> str | None:
    """Run a small GEMM, since a library can load and still abort. Return the failure, or None."""
    from gemm_core._device import Buffer, Device

    device = Device(BACKEND_MEMORIES[backend], index)
    try:
        a, out = (Buffer(device, "float32", [_SIZE, _SIZE], [_SIZE, 1]) for _ in range(2))
        a.fill(struct.pack("f", 2))
        out.fill(struct.pack("f", -1))
        if gemm_core.explain(a, a, out=out, backend=backend).backend is None:
            return None  # it has no kernel for this GPU or problem, which is not a failure
        gemm_core.matmul(a, a, out=out, backend=backend)
        is_correct = out.read() == struct.pack("f", 4 * _SIZE) * _SIZE**2
    except gemm_core.BackendError as error:
        return f"a trial GEMM failed: {error}"
    return None if is_correct else "a trial GEMM gave a wrong result"


def main(arch: str | None = None) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    reports = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print too

    def report(value: object) -> None:
        print(json.dumps(value), file=reports, flush=True)

    if arch is not None:
        try:
            report(asdict(gemm_core.explain_arch(arch)))
        except ValueError as error:
            report({"error": str(error)})
        return
    info = gemm_core.info()
    report(info)
    failures = {
        device["index"]: _test_gemm(backend["name"], device["index"])
        for backend in info["backends"]
        for device in info["devices"]
        if backend["available"] and device["memory"] == backend["memory"]
    }
    place = "on device {}, " if len(failures) > 1 else ""
    report(
        "; ".join(place.format(index) + failure for index, failure in failures.items() if failure)
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # a library's own exit handlers may hang
