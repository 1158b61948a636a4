"""Reads replicas.toml: the releases of AMD's ROCm that have a replica, and their packages."""

import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path

TABLE_FILE = Path(__file__).with_name("replicas.toml")
TABLE = tomllib.loads(TABLE_FILE.read_text())


@dataclass(frozen=True)
class Package:
    name: str
    depends: list[str] = field(default_factory=list)
    system: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    kernels: list[str] = field(default_factory=list)
    gpus: list[str] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    alternatives: dict[str, str] = field(default_factory=dict)
    has_version_file: bool = False


@dataclass(frozen=True)
class AptSource:
    path: str
    suite: str


@dataclass(frozen=True)
class Release:
    name: str
    version: str
    debian_sdk: str
    gpus: list[str]
    prefix: str
    deb_version: str
    rpm_version: str
    rpm_release: str
    apt: dict[str, AptSource]
    dnf: str
    server: str
    origin: str
    key: str
    declares_sonames: bool
    packages: list[Package]
    own_glibc: bool = False
    clang_options: str = ""

    @property
    def sdk(self) -> str:
        return f"amd-{self.name}"


def read_release(name: str) -> Release:
    settings = dict(TABLE["release"][name])
    settings |= TABLE["generation"][settings.pop("generation")]
    settings["apt"] = {distro: AptSource(**fields) for distro, fields in settings["apt"].items()}
    empty = settings.pop("empty", [])
    packages = []
    for template, fields in settings.pop("packages").items():
        package = Package(template, **fields)
        if template in empty:
            package = replace(package, files=[], kernels=[])
        packages += _expand(package, name, settings["gpus"])
    return Release(name=name, packages=packages, **settings)


def _expand(template: Package, release: str, gpus: list[str]) -> list[Package]:
    """Fill in a package's names. It is for one GPU if its own name has one, and else for all."""
    groups = [[gpu] for gpu in gpus] if "{gpu}" in template.name else [gpus]
    packages = []
    for group in groups:
        name = template.name.format(v=release, gpu=group[0])
        depends = {other.format(v=release, gpu=gpu) for other in template.depends for gpu in group}
        packages.append(replace(template, name=name, depends=sorted(depends), gpus=group))
    return packages


RELEASES = {name: read_release(name) for name in TABLE["release"]}
