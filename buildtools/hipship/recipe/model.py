"""The recipe's typed model: the one source of the parser and the JSON schema."""

import functools
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from packaging.requirements import Requirement
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from hipship.base.files import read_table
from hipship.base.suggest import unknown
from hipship.rocm.architectures import parse_archs, split_list

RECIPE_VERSION = 1
FORMATS = ("wheel", "deb")
# The earliest date that a zip file can hold.
EARLIEST_EPOCH = 315532800


def parse_formats(values: Iterable[str]) -> list[str]:
    formats = split_list(value.lower() for value in values)
    for name in formats:
        if name not in FORMATS:
            raise ValueError(unknown("format", name, FORMATS))
    return formats


def _words(value: object) -> object:
    values = [value] if isinstance(value, str) else value
    is_text = isinstance(values, list) and all(isinstance(item, str) for item in values)
    return split_list(values) if is_text else value  # type: ignore[arg-type]


def _mode(value: object) -> object:
    if isinstance(value, bool):
        return "on" if value else "off"
    return value.lower() if isinstance(value, str) else value


def check_requirement(text: str) -> str:
    Requirement(text)
    return text


def _shaped(pattern: str, description: str) -> tuple[AfterValidator, Any]:
    """A pattern for the schema, and a message in words for the user."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} is not {description}")
        return text

    return AfterValidator(check), Field(json_schema_extra={"pattern": f"^{pattern}$"})


_AS_WORDS = BeforeValidator(_words, json_schema_input_type=str | list[str])
Name = Annotated[str, *_shaped(r"[A-Za-z0-9][\w.+-]*", "a name of letters, digits and . _ + -")]
CMakeName = Annotated[str, *_shaped(r"[A-Za-z_][\w.+-]*", "a CMake name")]
DebianName = Annotated[str, *_shaped(r"[a-z0-9][a-z0-9.+-]*[a-z0-9+]", "a Debian package name")]
RocmVersion = Annotated[str, *_shaped(r"\d+\.\d+", "a version of the form 7.2")]
Requirements = list[Annotated[str, AfterValidator(check_requirement)]]
Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        alias_generator=lambda name: name.replace("_", "-"),
    )


class Package(Section):
    name: Name = Field(description="The project's name in manifests and logs.")
    source: Text = Field(".", description="The source folder, relative to the recipe.")
    patches: Text | None = Field(None, description="The folder that holds a quilt `series` file.")


class Matrix(Section):
    rocm: Annotated[list[str], Field(min_length=1), _AS_WORDS] = Field(
        ["5.7", "6.4", "7.2"], description="Names of SDKs, built in or from [sdk.NAME]."
    )
    archs: Annotated[list[str], Field(min_length=1), _AS_WORDS, AfterValidator(parse_archs)] = (
        Field(description="GPU architectures, families or generic targets.")
    )
    formats: Annotated[list[str], Field(min_length=1), _AS_WORDS, AfterValidator(parse_formats)] = (
        Field(["wheel"], description=f"Package formats: {', '.join(FORMATS)}.")
    )


class Build(Section):
    packages: Annotated[list[DebianName], _AS_WORDS] = Field(
        [], description="Debian packages that the project needs in every SDK."
    )
    requires: Requirements = Field(
        [], description="Python packages for wheel builds, beside those of pyproject.toml."
    )
    source_date_epoch: int = Field(
        EARLIEST_EPOCH,
        ge=EARLIEST_EPOCH,
        lt=1 << 32,
        description="The date of all files, in seconds, unless SOURCE_DATE_EPOCH is set.",
    )


class Proof(Section):
    links: Text | None = Field(None, description="A binary imports a symbol from this library.")
    symbol: Text | None = Field(None, description="A binary defines this symbol.")
    file: Text | None = Field(None, description="An artifact has a file that fits this pattern.")
    command: Text | None = Field(
        None, description="This shell command succeeds once the artifacts are installed."
    )

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("give at least one of links, symbol, file and command")
        return self


class Feature(Section):
    mode: Annotated[
        Literal["auto", "on", "off"],
        BeforeValidator(_mode, json_schema_input_type=Literal["auto", "on", "off"] | bool),
    ] = Field("auto", description="on: fail if the SDK lacks it; auto: on wherever the SDK has it.")
    option: CMakeName = Field(description="The CMake option that is set to ON or OFF.")
    needs: CMakeName | None = Field(None, description="The CMake package to probe the SDK for.")
    proof: Proof = Field(description="What an artifact has with the feature, and lacks without.")


class Test(Section):
    requires: Requirements = Field([], description="Python packages that the tests need.")
    command: Text | None = Field(
        None, description="The shell command that runs the tests; {source} is the patched source."
    )
    describe: Text | None = Field(
        None, description="A shell command that prints one line about {arch} for the report."
    )


class SdkSpec(Section):
    provider: Literal["debian"] = Field("debian", description="Where the SDK comes from.")
    rocm: RocmVersion = Field(description="The ROCm version to look for.")
    packages: Annotated[list[DebianName], _AS_WORDS] = Field(
        [], description="Debian packages beside the compiler and the HIP runtime."
    )


class RecipeFile(Section):
    model_config = ConfigDict(title="hipship recipe")

    version: int = Field(
        1, ge=1, le=RECIPE_VERSION, description="The version of the recipe format."
    )
    package: Package
    matrix: Matrix
    build: Build = Field(default_factory=lambda: Build.model_validate({}))
    features: dict[Name, Feature] = Field({}, description="Optional parts, by name.")
    test: Test = Field(default_factory=lambda: Test.model_validate({}))
    sdk: dict[Name, SdkSpec] = Field({}, description="SDKs beside the built-in ones, by name.")


@functools.cache
def builtin_sdks() -> dict[str, SdkSpec]:
    table = read_table(__file__, "builtin_sdks.toml")
    return {name: SdkSpec.model_validate(spec) for name, spec in table.items()}


def json_schema() -> dict[str, Any]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | RecipeFile.model_json_schema()
