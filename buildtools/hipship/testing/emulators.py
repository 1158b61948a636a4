"""Chooses a cell's GPU emulator: one from the user's file, which it reads, or else the SDK's."""

import os
import re
import shlex
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from hipship.config.fields import Archs, Section, Text, Texts, Variable, Words, as_text
from hipship.config.loader import list_problems, model_problems, parse_sdk_names, read_toml
from hipship.rocm.architectures import processor_of
from hipship.sdk.base import Sdk
from hipship.testing.devices import Device
from hipship.testing.sdk_emulator import find_sdk_emulator
from hipship.util.errors import BadInputError, NotOnMachineError

# In place of a file's name: use no emulator at all.
_NONE = Path("none")
_SYSTEM_DIRECTORY = re.compile(r"/(etc|var|usr|usr/local|(usr/)?(s?bin|lib(64|/[^/]*-gnu)?))?")
_Value = Annotated[str, Field(pattern=r"^[^\x00]*$"), BeforeValidator(as_text)]


def _check_command(text: str) -> str:
    if not shlex.split(text):
        raise ValueError("the command is empty")
    return text


class Emulator(Section):
    archs: Archs
    rocm: Words = Field([], description="Only in these SDKs.")
    command: Annotated[Text, AfterValidator(_check_command)]
    files: Texts = Field([], description="Files and directories that it needs.")
    env: dict[Variable, _Value] = Field({}, description="Variables for it and the tests.")


class _EmulatorsFile(Section):
    version: int = Field(1, ge=1, le=1)
    emulator: list[Emulator] = Field(min_length=1)


@dataclass(frozen=True)
class Emulators:
    # The file's directory, for {here} and relative paths.
    directory: Path = Path()
    # Each with the SDKs that it is for, or none if it is for all.
    entries: Sequence[tuple[Emulator, list[str]]] = ()
    uses_sdks_own: bool = True

    def find(self, name: str, arch: str, sdk: Sdk | None = None) -> Device | None:
        """Return the file's first emulator for the SDK `name` and an architecture, or the SDK's."""
        for emulator, sdks in self.entries:
            if {arch, processor_of(arch)} & set(emulator.archs) and name in (sdks or [name]):
                return self._device(emulator, processor_of(arch))
        if sdk and self.uses_sdks_own:
            # A cluster's login node may lack the ROCm that its other nodes have.
            with suppress(NotOnMachineError):
                return find_sdk_emulator(sdk, arch)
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
        """Raise ValueError if a file that an emulator needs is missing, or can't be mounted."""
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
    if file == _NONE:
        return Emulators(uses_sdks_own=False)
    try:
        listed = _EmulatorsFile.model_validate(read_toml(file)).emulator
        entries = [(emulator, parse_sdk_names(emulator.rocm, sdks)) for emulator in listed]
        emulators = Emulators(file.absolute().parent, entries)
        emulators.check_files()
    except ValidationError as error:
        message = list_problems(file, model_problems(_EmulatorsFile, error))
        raise BadInputError(message, "Each emulator is an [[emulator]] table.") from error
    except ValueError as error:
        raise BadInputError(f"{file}: emulator: {error}") from error
    return emulators
