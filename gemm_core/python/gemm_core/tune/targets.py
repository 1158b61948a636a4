"""What the Triton search must know of a GPU. Rates only order the search, so they may be rough."""

import re
from dataclasses import dataclass, replace

from gemm_core._errors import InputError


@dataclass(frozen=True)
class Target:
    """What the Triton search needs to know of a GPU. The rates only rank configs, so are rough."""

    arch: str
    lanes: int
    shared_bytes: int
    registers_per_thread: int
    registers_per_unit: int
    threads_per_unit: int
    units: int
    products_per_microsecond: float  # of 16-bit numbers, in one unit
    bytes_per_microsecond: float  # from memory, for the whole GPU

    @property
    def is_amd(self) -> bool:
        return self.arch.startswith("gfx")

    @property
    def has_mfma(self) -> bool:
        return self.arch.startswith("gfx9")


# The first matching pattern applies. A unit is an SM or a CU, and on RDNA a pair of CUs.
_TARGETS = (
    Target("gfx95.", 64, 160 << 10, 512, 131072, 2048, 256, 7e6, 6e6),
    Target("gfx94.", 64, 64 << 10, 512, 131072, 2048, 304, 3e6, 4e6),
    Target("gfx90a", 64, 64 << 10, 512, 131072, 2048, 104, 8e5, 1.4e6),
    Target("gfx908", 64, 64 << 10, 512, 131072, 2560, 120, 7e5, 1e6),
    Target("gfx1[12]..", 32, 64 << 10, 256, 196608, 2048, 48, 1.2e6, 8e5),
    Target("gfx103.", 32, 64 << 10, 256, 131072, 2048, 40, 5e5, 5e5),
    Target("sm_(90|10.|11.)", 32, 227 << 10, 255, 65536, 2048, 132, 3e6, 3.2e6),
    Target("sm_8[07]", 32, 163 << 10, 255, 65536, 2048, 108, 1.4e6, 1.6e6),
    Target("sm_(8[69]|12.)", 32, 99 << 10, 255, 65536, 1536, 84, 7e5, 8e5),
)


def target_for(arch: str, device: str = "") -> Target:
    """Return an architecture's target. `device`, from a tuning entry, may give its unit count."""
    name = re.sub(r"^sm_?(\d+)a?$", r"sm_\1", arch.strip().lower().partition(":")[0])
    for known in _TARGETS:
        if re.fullmatch(known.arch.replace(".", "[0-9a-f]"), name):
            units = re.search(r"(\d+) units\)$", device)
            return replace(known, arch=name, units=int(units[1]) if units else known.units)
    raise InputError(
        f"the Triton kernel does not support {arch[:40]!r}; it takes gfx908, gfx90a, gfx942, "
        "gfx950, gfx1030 to gfx12xx, and sm_80 or later"
    )
