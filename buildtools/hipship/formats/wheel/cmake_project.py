"""Builds the wheel of a project that has no Python, from what CMake installs."""

import json
import keyword
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version
from wheel.wheelfile import WheelFile

from hipship.binary.elf import is_x86_64_binary
from hipship.binary.reader import read_artifact
from hipship.formats.base import BuildContext, run_commands
from hipship.runtime.base import Runtime
from hipship.util.errors import BadInputError, StepFailedError

# Running CMake where no back end does, and asking it what it built.

BUILD_DIRECTORY = "cmake"
_API = f"{BUILD_DIRECTORY}/.cmake/api/v1"
_DIRECTORY_OF_KIND = {"EXECUTABLE": "bin", "SHARED_LIBRARY": "lib", "MODULE_LIBRARY": "lib"}


def configure_and_build(build: BuildContext, runtime: Runtime, defaults: Mapping[str, str]) -> None:
    query = build.workspace / _API / "query"
    query.mkdir(parents=True, exist_ok=True)
    for kind in ("codemodel-v2", "cache-v2"):
        (query / kind).touch()
    flags = [f"-D{name}={value}" for name, value in {**defaults, **build.definitions}.items()]
    generator = ["-G", "Ninja"] if build.sdk.has("ninja") else []
    runtime.check(
        "configuring", ["cmake", "-S", ".", "-B", build.inside(BUILD_DIRECTORY), *generator, *flags]
    )
    runtime.check("the build", ["cmake", "--build", build.inside(BUILD_DIRECTORY)])


def cache_entry(build: BuildContext, name: str) -> str:
    entries = (entry for reply in _replies(build, "cache-v2") for entry in reply["entries"])
    return next((entry["value"] for entry in entries if entry["name"] == name), "")


def built_targets(build: BuildContext) -> Iterator[tuple[str, Path]]:
    """Each program and shared library, and the folder of a prefix that it belongs in."""
    for target in _replies(build, "target"):
        for artifact in target.get("artifacts", []) if target["type"] in _DIRECTORY_OF_KIND else []:
            inside = os.path.join(build.inside(BUILD_DIRECTORY), artifact["path"])
            file = build.workspace / os.path.relpath(inside, build.inside())
            if file.is_file():
                yield _DIRECTORY_OF_KIND[target["type"]], file


def _replies(build: BuildContext, kind: str) -> Iterator[Any]:
    for file in sorted(build.workspace.glob(f"{_API}/reply/{kind}-*.json")):
        yield json.loads(file.read_bytes())


# The wheel of a project with no Python: what it installs, in a package that finds and runs it.

_TAG = "py3-none-linux_x86_64"

_DEFAULTS = {
    "CMAKE_BUILD_TYPE": "Release",
    "CMAKE_INSTALL_LIBDIR": "lib",
    "CMAKE_INSTALL_RPATH": "$ORIGIN;$ORIGIN/../lib",
    # A wheel holds no links, so each further name of a library would be a copy.
    "CMAKE_PLATFORM_NO_VERSIONED_SONAME": "ON",
    "CMAKE_POSITION_INDEPENDENT_CODE": "ON",
    "BUILD_SHARED_LIBS": "ON",
    "BUILD_TESTING": "OFF",
}

_MODULE = '''\
"""Libraries and programs, under `prefix` as they would be under /usr."""

import os
import signal
import sys
from pathlib import Path

prefix = Path(__file__).resolve().parent


def _run():
    program = prefix / "bin" / Path(sys.argv[0]).name
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [str(program), *sys.argv[1:]])
'''


def build_plain_wheel(build: BuildContext, runtime: Runtime, directory: Path) -> None:
    prefix, inside = build.workspace / "prefix", build.inside("prefix")
    prefix.mkdir()
    has_cmake = (build.project / "CMakeLists.txt").exists()
    if has_cmake:
        configure_and_build(build, runtime, {**_DEFAULTS, "CMAKE_INSTALL_PREFIX": inside})
        runtime.check(
            "the install", ["cmake", "--install", build.inside(BUILD_DIRECTORY), "--prefix", inside]
        )
    run_commands(
        runtime.extended(env={"HIPSHIP_PREFIX": inside}),
        "before-wheel",
        build.settings.before_wheel,
    )
    if has_cmake and not _binaries(prefix):
        for target, file in built_targets(build):
            (prefix / target).mkdir(exist_ok=True)
            shutil.copy(file, prefix / target)
    _make_movable(build, runtime, prefix)
    _pack(build, prefix, directory)


def _files(prefix: Path) -> list[Path]:
    files = []
    for path in sorted(prefix.rglob("*")):
        if path.is_symlink() and not path.resolve().is_relative_to(prefix.resolve()):
            name = path.relative_to(prefix)
            raise StepFailedError(f"the installed {name} is a link to a file outside the wheel")
        files += [path] if path.is_file() else []
    return files


def _binaries(prefix: Path) -> list[Path]:
    """x86-64's programs and shared libraries, and not a GPU's code objects."""

    return [file for file in _files(prefix) if not file.is_symlink() and is_x86_64_binary(file)]


def _make_movable(build: BuildContext, runtime: Runtime, prefix: Path) -> None:
    """What was copied from the build folder still looks there for the project's libraries."""
    names = {file.name for file in _files(prefix)}
    for file in _binaries(prefix):
        (binary,) = read_artifact(file).binaries
        kept = [path for path in binary.run_paths if path.startswith("$ORIGIN")]
        if kept != list(binary.run_paths) or (names.intersection(binary.needs) and not kept):
            name = file.relative_to(prefix)
            paths = dict.fromkeys([*kept, f"$ORIGIN/{'../' * (len(name.parts) - 1)}lib"])
            command = ["patchelf", "--set-rpath", ":".join(paths), build.inside(file)]
            runtime.check("patchelf", command)


def _version(build: BuildContext) -> str:
    own = cache_entry(build, "CMAKE_PROJECT_VERSION")
    if own and build.recipe.config.package.version_from == "CMakeLists.txt":
        stated = own
    else:
        stated = build.version or own
    try:
        return str(Version(stated))
    except InvalidVersion:
        message = f"{build.recipe.file}: a wheel needs a version, and the project states none"
        raise BadInputError(message, "Tag a commit, or set package.version.") from None


def _pack(build: BuildContext, prefix: Path, directory: Path) -> None:
    package, version = build.recipe.config.package, _version(build)
    name = re.sub(r"[\W_]+", "_", package.name.replace("+", "p").lower()).strip("_")
    module = f"_{name}" if name[0].isdigit() or keyword.iskeyword(name) else name
    fields = {"Name": name.replace("_", "-"), "Version": version}
    fields |= {"Summary": package.summary or "", "License": package.license or ""}
    programs = [file.name for file in _files(prefix) if file.parent == prefix / "bin"]
    scripts = "".join(f"{program} = {module}:_run\n" for program in programs)
    texts = {
        "METADATA": "Metadata-Version: 2.1\n"
        + "".join(f"{key}: {value}\n" for key, value in fields.items() if value),
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: hipship\nRoot-Is-Purelib: false\nTag: {_TAG}\n",
        # Through the second, scikit-build-core finds the project's CMake package.
        "entry_points.txt": f"[console_scripts]\n{scripts}\n[cmake.prefix]\n{name} = {module}\n",
    }
    licences = {
        file.name: file
        for place in (build.workspace / "source", build.project)
        for file in sorted(place.iterdir())
        if re.match(r"(?i)licen[cs]e|copying|notice", file.name) and file.is_file()
    }
    directory.mkdir()
    with WheelFile(directory / f"{name}-{version}-{_TAG}.whl", "w") as wheel:
        wheel.writestr(f"{module}/__init__.py", _MODULE)
        for file in _files(prefix):
            wheel.write(str(file), f"{module}/{file.relative_to(prefix)}")
        for file in licences.values():
            wheel.write(str(file), f"{wheel.dist_info_path}/licenses/{file.name}")
        for member, text in texts.items():
            wheel.writestr(f"{wheel.dist_info_path}/{member}", text)
