"""Python packages for a cell's Python."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from hipship.python_env import interpreters
from hipship.runtime.base import SYSTEM_PATH, Mount, Sandbox
from hipship.sdk.base import PIP_ANYWHERE, Sdk
from hipship.sdk.lock import WheelRequest, WheelSet
from hipship.util import process, progress
from hipship.util.cache import Cache
from hipship.util.documents import read_document, write_document
from hipship.util.downloads import DownloadStore, PinnedFile
from hipship.util.errors import BadInputError, StepFailedError, failure
from hipship.util.files import digest_of, sha256_of
from hipship.util.secrets import without_credentials
from hipship.util.settings import is_offline, require_network

PIP_INSTALL = ("python3", "-m", "pip", "install", "--no-index", "--root-user-action=ignore")
INSIDE = "/opt/hipship/python"


def resolve_wheels(
    cache: Cache,
    sdk: Sdk,
    request: WheelRequest,
    *,
    update: bool = False,
    like: WheelSet | None = None,
) -> WheelSet:
    """Choose and download the packages of a request: the newest, or the versions that `like` has.

    The answer is kept, so that a release on the index rebuilds nothing until it is asked for.
    """

    def fill(entry: Path) -> None:
        # Ahead of gigabytes of downloads. A machine's own Python may have PyTorch already.
        if not is_local:
            _refuse_other_torch(sdk, request, map(_name_in, request.requires))
            require_network(f"the Python packages {', '.join(request.requires)}")
        with (
            progress.step(f"download Python packages for SDK {sdk.name}"),
            cache.scratch() as directory,
        ):
            _download_pinned(cache, sdk, empty, pins, directory)
            others = (wheel.name for wheel in directory.glob("*.whl") if "+rocm" not in wheel.name)
            _refuse_other_torch(sdk, request, (name.partition("-")[0] for name in others))
            files = [DownloadStore(cache).adopt(wheel) for wheel in sorted(directory.glob("*.whl"))]
        write_document(entry / "wheels.json", empty.model_copy(update={"files": files}))

    # A machine's own Python stays if it is of that version, and with it the packages that it has.
    is_local, python = sdk.provider == "local", []
    if like and like.interpreter:
        python = like.interpreter
    elif request.python and not (is_local and request.python == sdk.python_version):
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
    """Return what pip reads through PIP_CONSTRAINT: each file's hash, or else its URL."""
    found = []
    for place in os.environ.get("PIP_CONSTRAINT", "").split():
        file = Path(unquote(place.removeprefix("file://")))
        found.append(sha256_of(file) if file.is_file() else place)
    return found


def _pin_of(wheel: PinnedFile) -> str:
    return "==".join(wheel.filename.split("-")[:2])


def _download_pinned(
    cache: Cache, sdk: Sdk, wheels: WheelSet, pins: list[str], directory: Path
) -> None:
    """Download a request at the pinned versions, but for those that this Python has no wheel of."""
    try:
        _download_all(cache, sdk, wheels, pins, directory)
    except StepFailedError:
        fitting = [pin for pin in pins if _hper_sdk_formats(cache, sdk, wheels, pin)]
        if fitting in ([], pins):
            raise
        _download_all(cache, sdk, wheels, fitting, directory)
        lacking = ", ".join(pin for pin in pins if pin not in fitting)
        progress.note(
            f"SDK {sdk.name} has Python {wheels.python or sdk.python_version}, for which pip finds "
            f"no wheel of {lacking}: taking the newest instead. Run `hipship sdk lock` to pin that."
        )


def _download_all(
    cache: Cache, sdk: Sdk, wheels: WheelSet, pins: list[str], directory: Path
) -> None:
    """Download a request, and again by name if it brought a package that has its own index."""
    named: set[str] = set()
    while True:
        for wheel in directory.glob("*.whl"):
            wheel.unlink()
        _download(
            cache, sdk, wheels, [*wheels.requires, *sorted(named)], directory, constraints=pins
        )
        brought = {_name_in(wheel.name.partition("-")[0]) for wheel in directory.glob("*.whl")}
        strays = (brought & wheels.indexes_of_others.keys()) - named
        if not strays:
            return
        named |= strays


def _hper_sdk_formats(cache: Cache, sdk: Sdk, wheels: WheelSet, pin: str) -> bool:
    with cache.scratch() as directory:
        try:
            _download(cache, sdk, wheels, [pin], directory, with_dependencies=False)
        except StepFailedError:
            return False
    return True


def _refuse_other_torch(sdk: Sdk, request: WheelRequest, names: Iterable[str]) -> None:
    has_index = "torch" in request.indexes | request.indexes_of_others
    if "torch" in names and not has_index and not sdk.cuda:
        raise BadInputError(
            f"SDK {sdk.name} would get PyTorch from pip's usual index, whose build is for CUDA",
            "Set build.indexes.torch to the index for ROCm that PyTorch's site gives.",
        )


def _name_in(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip())[0])


def with_wheels(sandbox: Sandbox, cache: Cache, sdk: Sdk, wheels: WheelSet) -> Sandbox:
    """The sandbox with these packages importable, and their commands and their Python on PATH."""
    store = DownloadStore(cache)
    mounts, path = [], SYSTEM_PATH
    if wheels.interpreter:
        mounts = [Mount(interpreters.ensure_python(cache, wheels.interpreter), interpreters.PREFIX)]
        path = f"{interpreters.PREFIX}/bin:{path}"
        sandbox = sandbox.extended(*mounts, env={"PATH": path})

    def download(targets: Mapping[PinnedFile, Path]) -> None:
        pins = [f"{_pin_of(file)} --hash=sha256:{file.sha256}" for file in targets]
        with cache.scratch() as directory:
            _download(cache, sdk, wheels, pins, directory, with_dependencies=False)
            for file, target in targets.items():
                (directory / file.filename).replace(target)

    def fill(entry: Path) -> None:
        store.fetch("download locked Python packages", wheels.files, download)
        files = [Mount(store.path_of(file), f"/wheels/{file.filename}") for file in wheels.files]
        installer = Sandbox(sdk.root, (*mounts, *files, Mount(entry, INSIDE, writable=True)))
        installer.extended(env={"PATH": path, **PIP_ANYWHERE}).check(
            "installing Python packages",
            [*PIP_INSTALL, "--no-deps", "--target", INSIDE, *(file.inside for file in files)],
        )

    if not wheels.files:
        return sandbox
    python = f"conda-forge {wheels.python}" if wheels.interpreter else sdk.python_id
    key = digest_of([python, [file.sha256 for file in wheels.files]])
    return sandbox.extended(
        Mount(cache.entry("python", key, fill), INSIDE),
        env={"PYTHONPATH": INSIDE, "PATH": f"{INSIDE}/bin:{path}"},
    )


def _download(
    cache: Cache,
    sdk: Sdk,
    wheels: WheelSet,
    requires: Sequence[str],
    directory: Path,
    *,
    with_dependencies: bool = True,
    constraints: Sequence[str] = (),
) -> None:
    """A package with an index of its own comes from there alone, and its dependencies may."""
    python = interpreters.ensure_python(cache, wheels.interpreter) if wheels.interpreter else None

    def pip(lines: Sequence[str], *options: str, env: Mapping[str, str] = PIP_ANYWHERE) -> None:
        (directory / "wanted.txt").write_text("".join(f"{line}\n" for line in lines))
        arguments = ["--no-input", "--only-binary=:all:", *options, "-r", f"{directory}/wanted.txt"]
        if any("--hash=" in line for line in lines):
            arguments.append("--require-hashes")
        if constraints:
            (directory / "pins.txt").write_text("".join(f"{line}\n" for line in constraints))
            arguments += ["-c", f"{directory}/pins.txt"]
        if python:
            start: process.Command = [
                python / "bin/python3",
                "-I",
                "-B",
                "-m",
                "pip",
                "download",
                "--dest",
                directory,
            ]
            result = process.run([*start, *arguments], env=env)
        else:
            result = sdk.pip_download(directory, arguments, env)
        if not result.ok:
            version = wheels.python or sdk.python_version
            raise failure(f"downloading wheels for Python {version}", result.stderr)

    indexes = wheels.indexes_of_others | wheels.indexes
    by_index: dict[str | None, list[str]] = {}
    for line in requires:
        by_index.setdefault(indexes.get(_name_in(line)), []).append(line)
    others = by_index.pop(None, [])
    # pip's folders of wheels would compete with an index, unless no index can be asked at all.
    alone = dict(PIP_ANYWHERE)
    if not (is_offline() or os.environ.get("PIP_NO_INDEX")):
        alone["PIP_FIND_LINKS"] = os.devnull
    for index, lines in by_index.items():
        # In a file, unlike as a flag, it also replaces the further indexes of pip's settings.
        pip([f"--index-url {index}", *lines], "--no-deps", env=alone)
    used = dict.fromkeys([*wheels.indexes.values(), *by_index])
    extra = [f"--extra-index-url={url}" for url in used]
    if with_dependencies:
        pip([*(wheel.as_uri() for wheel in sorted(directory.glob("*.whl"))), *requires], *extra)
    elif others:
        pip(others, "--no-deps", *extra)
