"""A recipe's [sdk.NAME] tables, and the SDKs that are built in."""

import functools
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from hipship.config.fields import AS_WORDS, DebianName, Section, Text, shaped
from hipship.registry import DEFAULT_PROVIDER, PROVIDERS
from hipship.util.errors import unknown_name
from hipship.util.files import read_data_file

RocmVersion = Annotated[str, *shaped(r"\d+\.\d+", "a version of the form 7.2")]
_RELEASE = r"(\d+\.\d+)\.\d+"
RocmRelease = Annotated[str, *shaped(_RELEASE, "a version of the form 7.2.4")]
ImageName = Annotated[str, *shaped(r"[A-Za-z0-9][\w./:@-]*", "the name of an image")]
Interpreter = Annotated[str, *shaped(r"[/~][^:\x00]*/python3", "a path that ends in /python3")]


def code_name_of(distro: str) -> str:
    """Return a distro's suite: trixie for debian-13 or debian-trixie. Or raise ValueError."""
    known: dict[str, str] = read_data_file(__file__, "builtin_sdks.toml")["distros"]
    if named := re.fullmatch(r"(?:debian|ubuntu)-([a-z]+)", distro):
        return named[1]
    if distro not in known:
        raise ValueError(f"{unknown_name('distro', distro, known)} A code name works too.")
    return known[distro]


def _check_distro(distro: str) -> str:
    code_name_of(distro)
    return distro


Distro = Annotated[str, AfterValidator(_check_distro)]

# The built-in SDK that is this machine's own ROCm.
THIS_MACHINE = "local"

if TYPE_CHECKING:
    ProviderName = str
else:
    ProviderName = Literal[tuple(PROVIDERS)]


class SdkSpec(Section):
    provider: ProviderName = Field(
        DEFAULT_PROVIDER,
        description="Where the SDK comes from. `image` implies image, and `path` alone local.",
    )
    rocm: RocmVersion = Field(
        "", description="The ROCm version to look for. The debian provider needs it or `distro`."
    )
    distro: Distro = Field(
        "", description="The distro whose own ROCm it has, such as debian-13 or ubuntu-24.04."
    )
    release: RocmRelease = Field(
        "",
        description="The amd provider's patch release, such as 6.4.2, which may also be written "
        "as `rocm`. Default: the newest.",
    )
    family: Text = Field(
        "",
        description="For AMD's ROCm 7.11 and 7.12: the libraries' GPU family, such as gfx110x. "
        "Default: that of the matrix's first architecture.",
    )
    packages: Annotated[list[DebianName], AS_WORDS] = Field(
        [], description="Packages beside the compiler and the HIP runtime, as in build.packages."
    )
    path: Text = Field(
        "", description="ROCm's prefix, on this machine or in the image. Default: it is detected."
    )
    image: ImageName = Field("", description="The OCI image, with its tag or digest.")
    setup: Text = Field(
        "",
        description="A shell script that adds tools to the image, once, as root and with network. "
        "HIPSHIP_PACKAGES lists `packages` and `build.packages`.",
    )
    python: Interpreter = Field(
        "", description="The python3 of a local or image SDK. Default: the first on its PATH."
    )

    @model_validator(mode="before")
    @classmethod
    def _infer_provider(cls, table: object) -> object:
        if isinstance(table, dict) and "provider" not in table:
            for name, entry in reversed(PROVIDERS.items()):
                if entry.implied_by in table:
                    return {**table, "provider": name}
        return table

    @model_validator(mode="before")
    @classmethod
    def _split_release(cls, table: object) -> object:
        """Read rocm = "6.4.2" as ROCm 6.4 with that release, for a provider that takes one."""
        if isinstance(table, dict) and (entry := PROVIDERS.get(str(table.get("provider")))):
            release = re.fullmatch(_RELEASE, str(table.get("rocm")))
            if release and "release" in entry.keys:
                return {"release": release[0], **table, "rocm": release[1]}
        return table

    @model_validator(mode="after")
    def _fits_its_provider(self) -> Self:
        keys, required = PROVIDERS[self.provider].keys, PROVIDERS[self.provider].required
        for key in type(self).model_fields:
            if key not in (*keys, "provider") and getattr(self, key):
                raise ValueError(f"the {self.provider} provider takes no {key}")
        if required and not any(getattr(self, key) for key in required):
            needed = " or ".join(required)
            raise ValueError(f"the {self.provider} provider requires the key {needed}")
        if self.release and not self.release.startswith(f"{self.rocm}."):
            raise ValueError(f"{self.release} is no release of ROCm {self.rocm}")
        return self

    @model_serializer(mode="wrap")
    def _without_unset_text(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leave out empty strings: a lock holds this table, and could not read them back."""
        return {key: value for key, value in serialize(self).items() if value != ""}


def snapshot_time(rocm: str) -> str | None:
    """Return a snapshot.debian.org timestamp at which Debian had this ROCm version, or None."""
    times: dict[str, str] = read_data_file(__file__, "builtin_sdks.toml")["snapshots"]
    return times.get(rocm)


def _amd_sdk(rocm: str) -> SdkSpec:
    table = {"provider": "amd", "rocm": rocm, "packages": ["rocblas", "hipblaslt"]}
    return SdkSpec.model_validate(table)


class SdkTable(Mapping[str, SdkSpec]):
    """SDKs by name. Besides those that it lists, it has any whose name says what it is."""

    def __init__(self, listed: Mapping[str, SdkSpec]) -> None:
        self._listed = listed

    def __getitem__(self, name: str) -> SdkSpec:
        if name in self._listed:
            return self._listed[name]
        if of_amd := re.fullmatch(r"amd-([1-9][0-9]*(\.(0|[1-9][0-9]*)){1,2})", name):
            return _amd_sdk(of_amd[1])
        with suppress(ValueError):
            return SdkSpec.model_validate({"distro": name, "packages": ["rocblas"]})
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._listed)

    def __len__(self) -> int:
        return len(self._listed)

    def __or__(self, declared: Mapping[str, SdkSpec]) -> "SdkTable":
        return SdkTable({**self._listed, **declared})


@functools.cache
def builtin_sdks() -> SdkTable:
    table = read_data_file(__file__, "builtin_sdks.toml")
    setup = {"setup": table.pop("setup-of-images")}
    del table["snapshots"], table["distros"]
    specs = {f"amd-{rocm}": _amd_sdk(rocm) for rocm in table.pop("amd-releases")}
    for name, spec in table.items():
        specs[name] = SdkSpec.model_validate(spec | setup if "image" in spec else spec)
    return SdkTable(specs)


def image_spec_of(name: str) -> SdkSpec | None:
    """Return the built-in image that a name such as amd-7.2 means where a lock pins an image."""
    return builtin_sdks().get(f"{name}-image")
