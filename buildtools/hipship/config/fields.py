"""The value types that a recipe's keys share, and placeholders such as {rocm}."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from packaging.requirements import Requirement
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from hipship.rocm.architectures import parse_archs, split_list
from hipship.util.errors import unknown_name

Level = Literal["host", "emulated", "hardware"]
# From the weakest evidence to the strongest.
LEVELS: tuple[Level, ...] = ("host", "emulated", "hardware")

_MAX_SECONDS = 30 * 24 * 3600
_DURATION = re.compile(r"(?:(\d{1,9})h)?(?:(\d{1,9})m(?:in)?)?(?:(\d{1,9})s?)?", re.ASCII)
# It is not the ${NAME} of a shell or of CMake. Doubled braces stand for single ones.
_PLACEHOLDER = re.compile(r"\{(\{\w+\})\}|(?<!\$)\{([A-Za-z]\w*)(?::([,; ]))?\}", re.ASCII)


class Section(BaseModel):
    """A table of a TOML file. Its keys have hyphens, and unknown keys are errors."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        alias_generator=lambda name: name.replace("_", "-"),
    )


def as_text(value: object) -> object:
    """Convert an integer, such as an unquoted version in TOML, to a string. Leave other values."""
    return str(value) if type(value) is int else value


def _mode(value: object) -> object:
    if isinstance(value, bool):
        return "on" if value else "off"
    return value.lower() if isinstance(value, str) else value


def _words(value: object) -> object:
    values = list(map(as_text, value)) if isinstance(value, list) else [value]
    is_text = all(isinstance(item, str) for item in values)
    return split_list(values) if is_text else value  # type: ignore[arg-type]


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _member_name(text: str) -> str:
    return text.strip().replace("\\", "/").removeprefix("./").strip("/")


def check_requirement(text: str) -> str:
    Requirement(text)
    return text


def check_test_command(text: str) -> str:
    """Return the command, or raise ValueError if it sets HSA_OVERRIDE_GFX_VERSION to fake a GPU."""
    # With a suffix, the variable applies to one GPU.
    if re.search(r"HSA_OVERRIDE_GFX_VERSION\w*=", text):
        raise ValueError("HSA_OVERRIDE_GFX_VERSION would run another architecture's code")
    return text


def parse_level(text: str) -> Level:
    """Parse a test level (host, emulated or hardware), ignoring case, or raise ValueError."""
    for level in LEVELS:
        if level == text.strip().lower():
            return level
    raise ValueError(unknown_name("level", text, LEVELS))


def parse_seconds(value: object) -> int:
    """Return the seconds of a time such as 90, 45m or 1h30m, or raise ValueError."""
    parts = _DURATION.fullmatch("".join(str(value).lower().split()))
    hours, minutes, seconds = (int(part or 0) for part in parts.groups()) if parts else (0, 0, 0)
    total = hours * 3600 + minutes * 60 + seconds
    if not 0 < total <= _MAX_SECONDS:
        raise ValueError(f"{value!r} is not a time from 1 s to 30 days, such as 90, 45m or 1h30m")
    return total


def shaped(pattern: str, description: str) -> tuple[AfterValidator, Any]:
    """Return pydantic annotations that make a string match a regex. Errors use `description`."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} is not {description}")
        return text

    return AfterValidator(check), Field(json_schema_extra={"pattern": f"^{pattern}$"})


# These let a list be written as one string: of words with separators, or of a single item.
AS_WORDS = BeforeValidator(_words, json_schema_input_type=str | list[str])
AS_LIST = BeforeValidator(_as_list, json_schema_input_type=str | list[str])
Name = Annotated[str, *shaped(r"[A-Za-z0-9][\w.+-]*", "a name of letters, digits and . _ + -")]
Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
Texts = Annotated[list[Text], AS_LIST]
Variable = Annotated[str, *shaped(r"[A-Za-z_]\w*", "the name of an environment variable")]
# Patterns of the files in an artifact.
MemberPatterns = Annotated[list[Annotated[Text, AfterValidator(_member_name)]], AS_LIST]
TestCommand = Annotated[Text, AfterValidator(check_test_command)]
Requirements = list[Annotated[str, AfterValidator(check_requirement)]]
Words = Annotated[list[str], AS_WORDS]
SomeWords = Annotated[list[str], Field(min_length=1), AS_WORDS]
Archs = Annotated[SomeWords, AfterValidator(parse_archs)]
Seconds = Annotated[int, BeforeValidator(parse_seconds, json_schema_input_type=int | str)]
CMakeName = Annotated[str, *shaped(r"[A-Za-z_][\w.+-]*", "a CMake name")]
DebianName = Annotated[str, *shaped(r"[a-z0-9][a-z0-9.+-]*[a-z0-9+]", "a package name")]
Mode = Annotated[
    Literal["auto", "on", "off"],
    BeforeValidator(_mode, json_schema_input_type=Literal["auto", "on", "off"] | bool),
]


def placeholders_in(template: str) -> list[str]:
    return [found[2] for found in _PLACEHOLDER.finditer(template) if found[2]]


def fill(template: str, values: Mapping[str, str]) -> str | None:
    """Fill in placeholders, or return None if one has no value. `{archs:,}` joins with commas."""
    if not values.keys() >= set(placeholders_in(template)):
        return None
    return _PLACEHOLDER.sub(
        lambda found: found[1] or values[found[2]].replace(";", found[3] or ";"), template
    )
