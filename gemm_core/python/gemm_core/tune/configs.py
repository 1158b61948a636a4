"""The knobs of the Triton kernel, under tune_gemm.py's names, and what compiling one gives."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gemm_core._errors import InputError
from gemm_core.tune.records import Candidate, Status


class Config(NamedTuple):
    """The tunable parameters of the Triton kernel, under tune_gemm.py's names."""

    BLOCK_SIZE_M: int
    BLOCK_SIZE_N: int
    BLOCK_SIZE_K: int
    GROUP_SIZE_M: int = 1
    SPLIT_K: int = 1
    num_warps: int = 4
    num_stages: int = 2
    waves_per_eu: int = 0
    matrix_instr_nonkdim: int = 16
    kpack: int = 1

    @property
    def name(self) -> str:
        return ",".join(map(str, self))

    @property
    def compiled_part(self) -> "Config":
        """The config without the group and the split, which are arguments of a launch."""
        return self._replace(GROUP_SIZE_M=1, SPLIT_K=1)


_RANGES = dict(zip(
    Config._fields,
    [(16, 1024)] * 3 + [(1, 1024), (1, 64), (1, 16), (0, 16), (0, 32), (0, 32), (1, 2)],
    strict=True,
))  # fmt: skip


def parse_config(name: str) -> Config:
    """Parse `Config.name`, which is how tuning files and the journal store a config."""
    if not re.fullmatch(r"\d{1,9}(,\d{1,9}){2,9}", name):
        raise InputError(f"{name[:80]!r} is not a Triton config")
    return Config(*map(int, name.split(",")))


def config_from_yaml(values: Mapping[str, Any]) -> Config | None:
    """Return the config in an entry of tune_gemm.py's YAML, or None if it has none."""
    stated = {key.strip().lower(): value for key, value in values.items()}
    parameters = {name: stated[name.lower()] for name in Config._fields if name.lower() in stated}
    if not parameters:
        return None
    if missing := [name for name in Config._fields[:3] if name not in parameters]:
        raise InputError(f"the config lacks {' and '.join(missing)}")
    for name, value in parameters.items():
        lowest, highest = _RANGES[name]
        if not (re.fullmatch(r"\d{1,19}", str(value).strip()) and lowest <= int(value) <= highest):
            raise InputError(f"{name} must be from {lowest} to {highest}, not {str(value)[:40]!r}")
        parameters[name] = value = int(value)
        if (name.startswith("BLOCK") or name == "num_warps") and value.bit_count() != 1:
            raise InputError(f"{name} must be a power of two, not {value}")
    config = Config(**parameters)
    # In older releases of Triton for ROCm, 0 stages meant what 2 means now.
    return config._replace(num_stages=config.num_stages or 2)


@dataclass(frozen=True)
class Kernel:
    """The result of compiling a config."""

    status: Status
    detail: str = ""
    threads: int = 0
    shared_bytes: int = 0
    registers: int = 0
    spilled_bytes: int = 0
    occupancy: int = 0
    """Waves that one SIMD holds at once, as far as registers and shared memory allow."""
    code: bytes = field(default=b"", repr=False)

    def name(self, config: Config) -> str:
        parameters = f"{'x'.join(map(str, config[:3]))}-w{config.num_warps}-s{config.num_stages}"
        return f"{parameters}-{hashlib.sha256(self.code).hexdigest()[:12]}"

    def candidate(self, config: Config, backend: str) -> Candidate:
        settings = (
            f"triton={self.name(config)} rows={config.BLOCK_SIZE_M} columns={config.BLOCK_SIZE_N} "
            f"threads={self.threads} shared={self.shared_bytes} "
            f"group={config.GROUP_SIZE_M} parts={config.SPLIT_K}"
        )
        return Candidate(backend, settings, self.code)
