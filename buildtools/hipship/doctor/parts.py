"""The parts of a build that can work or fail by themselves, and what stands in their way."""

import re
from dataclasses import dataclass, field

from hipship.audit.model import Binary


@dataclass(frozen=True)
class Obstacle:
    code: str
    text: str
    # The library that is lost, if the part goes on without it. Empty if the whole part is.
    loses: str = ""


@dataclass
class Component:
    """A binary that no other links, with all that it loads. Or a set of code objects."""

    root: Binary
    name: str = ""
    uses_rocm: bool = False
    has_code: bool = False
    # It and the libraries that it loads, short of ROCm's.
    own: list[Binary] = field(default_factory=list)
    obstacles: list[Obstacle] = field(default_factory=list)
    doubts: list[Obstacle] = field(default_factory=list)

    @property
    def is_entry(self) -> bool:
        """What a user starts or imports. Any other root is a plugin, or a library for others."""
        return self.root.kind == "executable" or self.root.is_python_module

    @property
    def fails(self) -> bool:
        return any(not obstacle.loses for obstacle in self.obstacles)

    @property
    def loads(self) -> bool:
        return not any(obstacle.code.startswith("library-") for obstacle in self.obstacles)


def named(parts: list[Component]) -> list[Component]:
    """By what tells their files apart: `hip` for libx_hip_plugin.so beside libx_y_plugin.so."""
    stems = [part.root.name.removeprefix("lib").partition(".")[0] for part in parts]
    words = [re.split(r"(?<=[^_-])[_-]", stem) for stem in stems]
    common = set.intersection(*map(set, words)) if words else set()
    for part, own in zip(parts, words, strict=True):
        part.name = "_".join(word for word in own if word not in common) or part.root.name
    return parts
