"""The outcome of tuning one shape on one model of GPU."""

from dataclasses import asdict, dataclass
from typing import Any

from gemm_core._errors import InputError
from gemm_core.shapes import Shape
from gemm_core.tune.configs import Config, parse_config
from gemm_core.tune.records import TRITON


@dataclass(frozen=True)
class Best:
    """The fastest correct candidate of one source. `name` is empty for the source's default."""

    name: str
    kernel: str
    microseconds: float


@dataclass(frozen=True)
class TuningEntry:
    """The result of tuning one shape on one model of GPU.

    The native library reads the fields up to `code_name`. The rest is for reports and exports.
    """

    problem: str
    device: str
    libraries: str
    backend: str
    settings: str
    kernel: str
    code_name: str
    shape: Shape
    source: str
    microseconds: float
    default_backend: str
    default_microseconds: float | None
    """None if the default failed or gave a wrong result."""
    noise: float
    all_libraries: dict[str, str]
    best: dict[str, Best]

    @property
    def identity(self) -> tuple[str, str, str]:
        """The key under which a new entry replaces an older one."""
        return self.problem, self.device, ", ".join(sorted(self.all_libraries.values()))

    @property
    def is_default(self) -> bool:
        return not self.settings and self.backend == self.default_backend

    @property
    def arch(self) -> str:
        return self.device.rpartition("(")[2].removesuffix(")").partition(",")[0]

    @property
    def triton_config(self) -> Config | None:
        return parse_config(self.best[TRITON].name) if TRITON in self.best else None

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"shape": shape_json(self.shape)}


def shape_json(shape: Shape) -> dict[str, Any]:
    """Return a shape's types and its fields that are not at their defaults, without `calls`."""
    return {name: value for name, value in shape.as_json().items() if name != "calls"}


def entry_from_json(values: dict[str, Any]) -> TuningEntry:
    best = {source: Best(**facts) for source, facts in values["best"].items()}
    members: dict[str, Any] = values | {"shape": Shape(**values["shape"]), "best": best}
    return TuningEntry(**members)


def parse_settings(text: str) -> dict[str, str]:
    """Split a back end's settings, such as "epilogue=fused kernel=77", into names and values."""
    return dict(word.partition("=")[::2] for word in text.split())


def stored_number(text: str, what: str) -> int:
    """Convert a number from a tuning file, which another program may have written."""
    try:
        return int(text)
    except ValueError:
        raise InputError(f"the tuning file has {text[:40]!r} for {what}, not a number") from None
