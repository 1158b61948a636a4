"""Resolves, downloads and installs the Python packages that a build or a test needs."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from hipship.python_env import interpreters
from hipship.runtime.base import SYSTEM_PATH, Runtime
from hipship.sdk.base import PIP_ANYWHERE, Sdk
from hipship.sdk.lock import WheelRequest, WheelSet, stale_lock
from hipship.util import process, progress
from hipship.util.documents import read_document, write_document
from hipship.util.downloads import DownloadStore, PinnedFile
from hipship.util.errors import BadInputError, StepFailedError, failure
from hipship.util.files import digest_of, sha256_of
from hipship.util.secrets import without_credentials
from hipship.util.settings import is_offline, require_network

PIP_INSTALL = ("-m", "pip", "install", "--no-index", "--root-user-action=ignore")
_PACKAGES = "/opt/hipship/python"


def wheels_for(sdk: Sdk, request: WheelRequest) -> WheelSet:
    """Return the wheels for Python requirements: as locked, or with no lock the newest."""
    locked = sdk.request.locked
    if wheels := pinned_wheels(sdk, request):
        return wheels
    if request.is_python_extra:
        locks = [locked] if locked else sdk.request.locked_peers
        like = next(filter(None, (lock.versions_for(request) for lock in locks)), None)
        if like or not request.requires:
            return resolve_wheels(sdk, request, like=like)
    if locked is None or not (request.requires or request.python):
        return resolve_wheels(sdk, request)
    wanted = [*request.requires, *request.indexes.values()]
    python = f"Python {request.python} with" if request.python else "the Python requirements"
    raise stale_lock(sdk.name, f"{python} {', '.join(wanted) or 'no packages'}")


def pinned_wheels(sdk: Sdk, request: WheelRequest) -> WheelSet | None:
    """Return the wheels that the recipe's lock pins for a request, or None.

    If they are pinned for another Python or SDK, the same versions are downloaded for this one.
    """
    if locked := sdk.request.locked:
        wheels = locked.wheels_for(request)
        if not wheels or wheels.python or locked.python in (None, sdk.python.version):
            return wheels
        return resolve_wheels(sdk, request, like=wheels)
    peers = sdk.request.locked_peers
    for peer in sorted(peers, key=lambda peer: peer.python != sdk.python.version):
        if wheels := peer.wheels_for(request):
            return resolve_wheels(sdk, request, like=wheels)
    return None


def resolve_wheels(
    sdk: Sdk, request: WheelRequest, *, update: bool = False, like: WheelSet | None = None
) -> WheelSet:
    """Resolve and download Python requirements: the newest, or the versions that `like` has.

    The result is cached until `update`, so that a new release on the index causes no rebuild.
    """

    def fill(entry: Path) -> None:
        # Fail before downloading gigabytes. A machine's own Python may have PyTorch already.
        if not is_local:
            _refuse_cuda_torch(sdk, request, map(_name_in, request.requires))
            require_network(f"the Python packages {', '.join(request.requires)}")
        with (
            progress.step(f"download Python packages for SDK {sdk.name}"),
            cache.scratch() as directory,
        ):
            _download_pinned(sdk, empty, pins, directory)
            versions = _versions_in(directory)
            not_for_rocm = [name for name in versions if "+rocm" not in str(versions[name])]
            _refuse_cuda_torch(sdk, request, not_for_rocm)
            files = [DownloadStore(cache).adopt(wheel) for wheel in sorted(directory.glob("*.whl"))]
        write_document(entry / "wheels.json", empty.model_copy(update={"files": files}))

    # A machine's own Python is used if it has the right version, and with it its packages.
    cache, is_local, python = sdk.cache, not sdk.provider.is_sandboxed, []
    if like and like.interpreter:
        python = like.interpreter
    elif request.python and not (is_local and request.python == sdk.python.version):
        python = interpreters.resolve_python(cache, request.python, update=update)
    empty = WheelSet(**dict(request), files=[], interpreter=python)
    if not request.requires:
        return empty
    pins = [_pin_of(file) for file in like.files] if like else []
    indexes = [(name, without_credentials(url)) for name, url in request.indexes_of_others.items()]
    limits = [*pins, *_users_constraints(), *indexes]
    key = digest_of([request.python if python else sdk.python_id, *request.question, *limits])
    if update and (cache.root / "wheel-sets" / key).exists():
        require_network("the newest Python packages")
        cache.discard(cache.root / "wheel-sets" / key)
    entry = cache.entry("wheel-sets", key, fill)
    kept = read_document(entry / "wheels.json", WheelSet, f"Delete {entry}.")
    return empty.model_copy(update={"files": kept.files})


def _users_constraints() -> list[str]:
    """Return the hash, or else the URL, of each file in PIP_CONSTRAINT, for a cache key."""
    found = []
    for place in os.environ.get("PIP_CONSTRAINT", "").split():
        file = Path(unquote(place.removeprefix("file://")))
        found.append(sha256_of(file) if file.is_file() else place)
    return found


def _pin_of(wheel: PinnedFile) -> str:
    name, version = _parse_wheel_name(wheel.filename)
    return f"{name}=={version}"


def _versions_in(directory: Path) -> dict[str, Version]:
    return dict(_parse_wheel_name(wheel.name) for wheel in directory.glob("*.whl"))


def _parse_wheel_name(filename: str) -> tuple[str, Version]:
    try:
        return parse_wheel_filename(filename)[:2]
    except InvalidWheelFilename as error:
        raise BadInputError(str(error), "Run `hipship sdk lock --update`.") from None


def _download_pinned(sdk: Sdk, wheels: WheelSet, pins: list[str], directory: Path) -> None:
    """Download requirements at the `pins`. A pin with no wheel for this Python is dropped."""
    try:
        _download_all(sdk, wheels, pins, directory)
    except StepFailedError:
        fitting = [pin for pin in pins if _has_wheel(sdk, wheels, pin)]
        if fitting in ([], pins):
            raise
        _download_all(sdk, wheels, fitting, directory)
        lacking = ", ".join(pin for pin in pins if pin not in fitting)
        progress.note(
            f"SDK {sdk.name} has Python {wheels.python or sdk.python.version}, for which pip finds "
            f"no wheel of {lacking}: taking the newest instead. Run `hipship sdk lock` to pin that."
        )


def _download_all(sdk: Sdk, wheels: WheelSet, pins: list[str], directory: Path) -> None:
    """Download requirements, and retry if a dependency must come from an index of its own."""
    named: set[str] = set()
    while True:
        for wheel in directory.glob("*.whl"):
            wheel.unlink()
        _download(sdk, wheels, [*wheels.requires, *sorted(named)], directory, constraints=pins)
        from_wrong_index = (_versions_in(directory).keys() & wheels.indexes_of_others) - named
        if not from_wrong_index:
            return
        named |= from_wrong_index


def _has_wheel(sdk: Sdk, wheels: WheelSet, pin: str) -> bool:
    with sdk.cache.scratch() as directory:
        try:
            _download(sdk, wheels, [pin], directory, with_dependencies=False)
        except StepFailedError:
            return False
    return True


def _refuse_cuda_torch(sdk: Sdk, request: WheelRequest, names: Iterable[str]) -> None:
    has_index = "torch" in request.indexes | request.indexes_of_others
    if "torch" in names and not has_index and not sdk.cuda:
        raise BadInputError(
            f"SDK {sdk.name} would get PyTorch from pip's usual index, whose build is for CUDA",
            "Set build.indexes.torch to the index for ROCm that PyTorch's site gives.",
        )


def _name_in(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip())[0])


def with_wheels(
    runtime: Runtime, sdk: Sdk, wheels: WheelSet, *, for_cmake: bool = False
) -> Runtime:
    """Return the runtime with these packages importable, and their commands and Python on PATH.

    With `for_cmake`, CMake also finds packages among them, such as PyTorch's and pybind11's.
    """
    cache, store, installer = sdk.cache, DownloadStore(sdk.cache), sdk.runtime
    python, python_id = "python3", sdk.python_id
    # The recipe's own PATH must not hide the tools.
    path = runtime.sdk_variables.get("PATH", SYSTEM_PATH)
    if wheels.interpreter:
        prefix = interpreters.ensure_python(cache, wheels.interpreter)
        mount = runtime.mount(prefix, interpreters.PREFIX)
        path = f"{mount.inside}/bin:{path}"
        runtime = runtime.extended(mount, env={"PATH": path})
        # pip writes its Python's path into each command, so that must outlast this run's links,
        # and be part of the key.
        lasting = installer.mount(prefix, interpreters.PREFIX, is_quoted=True)
        installer, python = installer.extended(lasting), f"{lasting.inside}/bin/python3"
        python_id = f"{python} {wheels.python}"
    if not wheels.files:
        return runtime

    def download(targets: Mapping[PinnedFile, Path]) -> None:
        pins = [f"{_pin_of(file)} --hash=sha256:{file.sha256}" for file in targets]
        with cache.scratch() as directory:
            _download(sdk, wheels, pins, directory, with_dependencies=False)
            for file, target in targets.items():
                (directory / file.filename).replace(target)

    def fill(entry: Path) -> None:
        store.fetch("download locked Python packages", wheels.files, download)
        files = [
            installer.mount(store.path_of(file), f"/wheels/{file.filename}")
            for file in wheels.files
        ]
        target = installer.mount(entry, _PACKAGES, writable=True)
        pip = [python, *PIP_INSTALL, "--no-deps", "--target", target.inside]
        installer.extended(*files, target, env=PIP_ANYWHERE).check(
            "installing Python packages", [*pip, *(file.inside for file in files)]
        )
        store.record_in(entry, wheels.files)

    key = digest_of([python_id, [file.sha256 for file in wheels.files]])
    packages = runtime.mount(cache.entry("python", key, fill), _PACKAGES)
    env = {"PYTHONPATH": packages.inside, "PATH": f"{packages.inside}/bin:{path}"}
    if for_cmake:
        prefixes = [runtime.env.get("CMAKE_PREFIX_PATH"), packages.inside]
        env["CMAKE_PREFIX_PATH"] = ":".join(filter(None, prefixes))
    return runtime.extended(packages, env=env)


def _download(
    sdk: Sdk,
    wheels: WheelSet,
    requires: Sequence[str],
    directory: Path,
    *,
    with_dependencies: bool = True,
    constraints: Sequence[str] = (),
) -> None:
    """Download the wheels of `requires` into a directory.

    A package that the recipe gives an index comes from that index alone. For other packages, such
    as its dependencies, that index is an extra one.
    """

    def pip(lines: Sequence[str], *options: str, env: Mapping[str, str] = PIP_ANYWHERE) -> None:
        (directory / "wanted.txt").write_text("".join(f"{line}\n" for line in lines))
        arguments = ["--no-input", "--only-binary=:all:", *options, "-r", f"{directory}/wanted.txt"]
        if any("--hash=" in line for line in lines):
            arguments.append("--require-hashes")
        if constraints:
            (directory / "pins.txt").write_text("".join(f"{line}\n" for line in constraints))
            arguments += ["-c", f"{directory}/pins.txt"]
        if wheels.interpreter:
            python = interpreters.ensure_python(sdk.cache, wheels.interpreter) / "bin/python3"
            download = ["-I", "-B", "-m", "pip", "download", f"--dest={directory}"]
            result = process.run([python, *download, *arguments], env=env)
        else:
            result = sdk.pip_download(directory, arguments, env)
        if not result.ok:
            version = wheels.python or sdk.python.version
            raise failure(f"downloading wheels for Python {version}", result.stderr)

    indexes = wheels.indexes_of_others | wheels.indexes
    by_index: dict[str | None, list[str]] = {}
    for line in requires:
        by_index.setdefault(indexes.get(_name_in(line)), []).append(line)
    others = by_index.pop(None, [])
    # pip's find-links would compete with the index, so they are off unless no index can be asked.
    alone = dict(PIP_ANYWHERE)
    if not (is_offline() or os.environ.get("PIP_NO_INDEX")):
        alone["PIP_FIND_LINKS"] = os.devnull
    for index, lines in by_index.items():
        # In a file, unlike as a flag, --index-url also replaces the user's extra indexes.
        pip([f"--index-url {index}", *lines], "--no-deps", env=alone)
    used = dict.fromkeys([*wheels.indexes.values(), *by_index])
    extra = [f"--extra-index-url={url}" for url in used]
    if with_dependencies:
        pip([*(wheel.as_uri() for wheel in sorted(directory.glob("*.whl"))), *requires], *extra)
    elif others:
        pip(others, "--no-deps", *extra)
