"""An image's ROCm, as this machine sees it: the names of its files, and few of their contents."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from hipship.base.cache import Cache
from hipship.base.files import digest_of
from hipship.rocm.layout import Installation
from hipship.sdk.container import Container
from hipship.sdk.sandbox import Mount, Sandbox


@dataclass(frozen=True)
class ImageScan:
    files: Mapping[str, str]
    links: Mapping[str, str]
    programs: list[str]
    env: Mapping[str, str]

    def write_to(self, directory: Path) -> None:
        """Links come last, so that nothing is written through one."""

        def place(path: str) -> Path:
            return directory / os.path.normpath(f"/{path}").lstrip("/")

        for path in (*self.files, *self.links):
            place(path).parent.mkdir(parents=True, exist_ok=True)
        for path, text in self.files.items():
            place(path).write_text(text, errors="replace")
        for path, target in self.links.items():
            place(path).symlink_to(os.path.relpath(place(target), place(path).parent))


def _program(*arguments: str) -> list[str]:
    source = Path(__file__).with_name("image_program.py").read_text()
    return ["python3", "-I", "-c", source, *arguments]


def survey(container: Container, directories: list[str]) -> ImageScan:
    printed = Sandbox(container).read("reading the image", _program("survey", *directories))
    return ImageScan(**json.loads(printed))


@dataclass(frozen=True, kw_only=True)
class ImageInstallation(Installation):
    """Fetches a library's tables when the proof wants to read them."""

    cache: Cache
    # A function, since reading names takes no engine.
    enter: Callable[[], Container]

    def library_file(self, name: str) -> Path | None:
        return self._fetched(super().library_file(name))

    def find_soname(self, soname: str) -> Path | None:
        return self._fetched(super().find_soname(soname))

    def _fetched(self, file: Path | None) -> Path | None:
        if file is None:
            return None
        container, inside = self.enter(), f"/{file.relative_to(self.root)}"

        def fill(entry: Path) -> None:
            sandbox = Sandbox(container, (Mount(entry, "/hipship", writable=True),))
            sandbox.check(f"reading {inside}", _program("outline", inside, f"/hipship/{file.name}"))

        key = digest_of([container.image, inside])
        return self.cache.entry("probes", key, fill) / file.name
