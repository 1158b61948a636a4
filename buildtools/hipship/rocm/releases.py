"""ROCm's releases and the formats of GPU code that they load, by the table in releases.toml."""

from collections.abc import Iterable
from dataclasses import dataclass

from packaging.version import Version

from hipship.util.files import read_data_file

_TABLE = read_data_file(__file__, "releases.toml")
_NEWEST = max(map(Version, _TABLE["releases"]))

# Stands for all the releases that are newer than the table.
LATER = f"{_NEWEST.major}.{_NEWEST.minor + 1}"
# The first also stands for all earlier releases.
RELEASES: tuple[str, ...] = (*_TABLE["releases"], LATER)

_OLDEST_LISTED_CODE_OBJECT = 5
_COMPRESSED = "compressed-v"


def hip_version_of(release: str) -> str:
    """Return the version of a release's HIP runtime: 7.2 for ROCm 7.2, but 7.15 for ROCm 10.0."""
    return str(_TABLE["releases"].get(release, {}).get("hip", release))


def rocm_of_hip(hip: str) -> str:
    """Return the ROCm release that has this version of HIP, such as 10.0 for 7.15."""
    for release, row in _TABLE["releases"].items():
        if row.get("hip") == hip:
            return str(release)
    return hip


def first_with_hip(hip: str) -> str:
    """Return the first ROCm release whose HIP has at least this version."""
    for release in _TABLE["releases"]:
        if Version(hip_version_of(release)) >= Version(hip):
            return str(release)
    return LATER


@dataclass(frozen=True)
class CodeFormat:
    """A way of storing GPU code that not every ROCm runtime loads. releases.toml has the fields."""

    name: str
    since: str | None = None
    unknown_since: str | None = None
    distro_unknown_since: str | None = None

    def loads_on(self, release: str) -> bool:
        """Tell whether a release is known to load it."""
        return self.since is not None and Version(release) >= Version(self.since)

    def may_load_on(self, release: str, *, only_amd: bool = False) -> bool:
        """Tell whether a release, as AMD or a distro builds it, loads it or may do so."""
        firsts = [self.since, self.unknown_since]
        if not only_amd:
            firsts.append(self.distro_unknown_since)
        return any(Version(release) >= Version(first) for first in firsts if first)

    def describe(self) -> str:
        """Return "compressed-v2, which needs ROCm 6.2"."""
        if self.since:
            return f"{self.name}, which needs ROCm {self.since}"
        return f"{self.name}, which no ROCm is known to load"


def _read_formats() -> dict[str, CodeFormat]:
    formats = {}
    for name, row in _TABLE["code"].items():
        fields = {key.replace("-", "_"): value for key, value in row.items()}
        formats[name] = CodeFormat(name, **fields)
    return formats


_FORMATS = _read_formats()
PORTABLE_CODE = _FORMATS["portable code"]


def code_formats(forms: Iterable[str], code_object_versions: Iterable[int] = ()) -> set[CodeFormat]:
    """Return those of a binary's forms and code object versions that not every release loads."""
    formats = {_FORMATS[form] for form in forms if form in _FORMATS}
    for version in code_object_versions:
        if version >= _OLDEST_LISTED_CODE_OBJECT:
            name = f"code object v{version}"
            formats.add(_FORMATS.get(name, CodeFormat(name, since=LATER)))
    return formats


def compressed_versions_for(release: str) -> list[int]:
    """Return the versions of compressed bundle that a release is known to load."""
    versions = []
    for name, code in _FORMATS.items():
        if name.startswith(_COMPRESSED) and code.loads_on(release):
            versions.append(int(name.removeprefix(_COMPRESSED)))
    return versions


def bounds(releases: list[str]) -> tuple[str | None, str | None]:
    """Return the oldest and newest of some ROCm releases. None means "or earlier" or "or later"."""
    least, most = min(releases, key=Version), max(releases, key=Version)
    is_open_below = least == RELEASES[0] and least != most
    return (None if is_open_below else least), (None if most == LATER else most)


def in_words(releases: list[str]) -> str:
    """Describe a range of releases, such as `6.0 to 6.4` or `7.0 or later`."""
    if not releases:
        return "none"
    least, most = bounds(releases)
    if least and most:
        return least if least == most else f"{least} to {most}"
    if least:
        return f"{least} or later"
    return f"up to {most}" if most else "any"
