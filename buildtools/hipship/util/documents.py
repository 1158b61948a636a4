"""Reads and writes hipship's stored JSON files, whose `version` key is the file format's."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from hipship.util.errors import BadInputError
from hipship.util.files import read_user_text, write_text


class Stored(BaseModel):
    """The base of the frozen models that hipship stores as JSON."""

    model_config = ConfigDict(frozen=True, defer_build=True)


Document = TypeVar("Document", bound=Stored)


def read_document(file: Path, model: type[Document], remedy: str) -> Document:
    try:
        return model.model_validate_json(read_user_text(file))
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["loc"] == ("version",):
            message = f"{file}: this hipship can't read format version {problem['input']!r}"
            raise BadInputError(message, "Upgrade hipship.") from error
        place = "".join(f"{key}: " for key in problem["loc"])
        raise BadInputError(f"{file} is damaged: {place}{problem['msg']}", remedy) from error


def write_document(file: Path, document: Stored) -> None:
    write_text(file, json.dumps(document.model_dump(mode="json"), indent=1) + "\n")
