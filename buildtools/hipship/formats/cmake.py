"""Running CMake where no back end does, and asking it what it built."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hipship.formats.interface import WORKSPACE, BuildContext
from hipship.sdk.sandbox import Sandbox

_NAME = "cmake"
BUILD_DIRECTORY = f"{WORKSPACE}/{_NAME}"
_API = f"{_NAME}/.cmake/api/v1"
_DIRECTORY_OF_KIND = {"EXECUTABLE": "bin", "SHARED_LIBRARY": "lib", "MODULE_LIBRARY": "lib"}


def configure_and_build(build: BuildContext, sandbox: Sandbox, defaults: Mapping[str, str]) -> None:
    query = build.workspace / _API / "query"
    query.mkdir(parents=True, exist_ok=True)
    for kind in ("codemodel-v2", "cache-v2"):
        (query / kind).touch()
    flags = [f"-D{name}={value}" for name, value in {**defaults, **build.definitions}.items()]
    generator = ["-G", "Ninja"] if build.toolbox.sdk.has("ninja") else []
    sandbox.check("configuring", ["cmake", "-S", ".", "-B", BUILD_DIRECTORY, *generator, *flags])
    sandbox.check("the build", ["cmake", "--build", BUILD_DIRECTORY])


def cache_entry(build: BuildContext, name: str) -> str:
    entries = (entry for reply in _replies(build, "cache-v2") for entry in reply["entries"])
    return next((entry["value"] for entry in entries if entry["name"] == name), "")


def built_targets(build: BuildContext) -> Iterator[tuple[str, Path]]:
    """Each program and shared library, and the folder of a prefix that it belongs in."""
    for target in _replies(build, "target"):
        for artifact in target.get("artifacts", []) if target["type"] in _DIRECTORY_OF_KIND else []:
            inside = os.path.join(build.sandbox.spell(BUILD_DIRECTORY), artifact["path"])
            file = build.workspace / os.path.relpath(inside, build.sandbox.spell(WORKSPACE))
            if file.is_file():
                yield _DIRECTORY_OF_KIND[target["type"]], file


def _replies(build: BuildContext, kind: str) -> Iterator[Any]:
    for file in sorted(build.workspace.glob(f"{_API}/reply/{kind}-*.json")):
        yield json.loads(file.read_bytes())
