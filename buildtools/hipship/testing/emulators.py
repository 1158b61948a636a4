"""The user's emulators: a wrapper command per architecture, and the files that it needs."""

import os
import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from hipship.config import validation
from hipship.config.fields import AS_LIST, Archs, Section, Text, Words, shaped
from hipship.config.loader import parse_sdk_names, read_toml
from hipship.rocm.architectures import processor_of
from hipship.testing.devices import Device
from hipship.util.errors import BadInputError

_SYSTEM_DIRECTORY = re.compile(r"/(etc|var|usr|usr/local|(usr/)?(s?bin|lib(64|/[^/]*-gnu)?))?")
_Variable = Annotated[str, *shaped(r"[A-Za-z_]\w*", "the name of a variable")]
_Value = Annotated[
    str, Field(pattern=r"^[^\x00]*$"), BeforeValidator(lambda v: str(v) if type(v) is int else v)
]


def _check_command(text: str) -> str:
    if not shlex.split(text):
        raise ValueError("the command is empty")
    return text


class Emulator(Section):
    archs: Archs
    rocm: Words = Field([], description="Only in these SDKs.")
    command: Annotated[Text, AfterValidator(_check_command)]
    files: Annotated[list[Text], AS_LIST] = Field(
        [], description="Files and folders that it needs."
    )
    env: dict[_Variable, _Value] = Field({}, description="Variables for it and the tests.")


class _File(Section):
    version: int = Field(1, ge=1, le=1)
    emulator: list[Emulator] = Field(min_length=1)


@dataclass(frozen=True)
class Emulators:
    directory: Path = Path()
    entries: Sequence[tuple[Emulator, list[str]]] = ()

    def find(self, sdk: str, arch: str) -> Device | None:
        """The first that is for this runtime and architecture."""
        for emulator, sdks in self.entries:
            if {arch, processor_of(arch)} & set(emulator.archs) and sdk in (sdks or [sdk]):
                return self._device(emulator, processor_of(arch))
        return None

    def _device(self, emulator: Emulator, arch: str) -> Device:
        def filled(text: str) -> str:
            text = text.replace("{arch}", arch).replace("{here}", str(self.directory))
            return os.path.expanduser(text)

        return Device(
            "emulated",
            "the emulator",
            arch,
            env={name: filled(value) for name, value in emulator.env.items()},
            wrapper=list(map(filled, shlex.split(emulator.command))),
            files=[Path(os.path.abspath(self.directory / filled(file))) for file in emulator.files],
        )

    def check_files(self) -> None:
        for emulator, _ in self.entries:
            for arch in emulator.archs:
                for file in self._device(emulator, processor_of(arch)).files:
                    if not file.exists():
                        raise ValueError(f"files: {file} does not exist")
                    if _SYSTEM_DIRECTORY.fullmatch(str(file)):
                        raise ValueError(f"files: {file} would hide the SDK's; list what is in it")


def read_emulators(file: Path | None, sdks: Collection[str]) -> Emulators:
    if file is None:
        return Emulators()
    try:
        listed = _File.model_validate(read_toml(file)).emulator
        entries = [(emulator, parse_sdk_names(emulator.rocm, sdks)) for emulator in listed]
        emulators = Emulators(file.absolute().parent, entries)
        emulators.check_files()
    except ValidationError as error:
        problems = validation.describe(_File, error)
        lines = (f"{file}: {validation.dotted(at)}: {why}" for at, why in problems)
        raise BadInputError("\n".join(lines), "Each emulator is an [[emulator]] table.") from error
    except ValueError as error:
        raise BadInputError(f"{file}: emulator: {error}") from error
    return emulators
