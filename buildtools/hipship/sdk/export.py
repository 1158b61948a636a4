"""Exports an SDK's root directory as a container image or a tar archive."""

import os
import re
from pathlib import Path

from hipship.rocm.libraries import kernel_directory_of, rocm_libraries
from hipship.runtime.base import SYSTEM_PATH
from hipship.runtime.container import find_engine
from hipship.sdk.base import Sdk
from hipship.util import process, progress
from hipship.util.errors import BadInputError, failure

# These files describe the machine that made the root.
_HOST_FILES = ("etc/hostname", "etc/resolv.conf", "etc/apt/sources.list", "var/log/*")


def export_sdk(sdk: Sdk, tag: str | None, file: Path | None, *, kernels: bool) -> str:
    """Export an SDK to `file`, or else as the image `tag`. Return the path or the tag."""
    if tag is None:
        tag = f"localhost/hipship/rocm:{sdk.name.replace('+', '_')}"
    if not re.fullmatch(r"([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]*)?", tag, re.ASCII):
        raise BadInputError(f"--tag: {tag!r} is not an image name, such as localhost/rocm:7.2")
    if file and (file.is_dir() or not file.parent.is_dir()):
        raise BadInputError(f"--output: {file} is not a file in an existing directory")
    with progress.step(f"export SDK {sdk.name}"):
        if file:
            _to_file(sdk, file, kernels=kernels)
            return str(file.absolute())
        _to_engine(sdk, tag, kernels=kernels)
        return tag


def _to_engine(sdk: Sdk, tag: str, *, kernels: bool) -> None:
    """Import the SDK into the container engine. It is streamed, because it takes gigabytes."""
    variables = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8", "HIPCXX": sdk.clang}
    changes = [*(f"ENV {name}={value}" for name, value in variables.items()), 'CMD ["bash"]']
    options = [f"--change={change}" for change in changes]
    importer = [*find_engine().command, "import", *options, "-", tag]
    pipe = f"{process.quote(_tar(sdk, '-', kernels))} | {process.quote(importer)}"
    result = process.run(["bash", "-o", "pipefail", "-c", pipe])
    if not result.ok:
        raise failure(f"importing SDK {sdk.name} as {tag}", result.stderr)


def _to_file(sdk: Sdk, file: Path, *, kernels: bool) -> None:
    """Write the SDK's archive atomically, compressed as the file's suffix says."""
    partial = file.absolute().with_name(f".partial-{os.getpid()}-{file.name}")
    try:
        partial.touch()
        result = process.run(_tar(sdk, str(partial), kernels))
        if not result.ok:
            raise failure(f"writing {file}", result.output)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def _tar(sdk: Sdk, file: str, kernels: bool) -> list[str]:
    excluded = list(_HOST_FILES)
    if not kernels:
        libraries = sdk.installation.library_directory.relative_to(sdk.installation.root)
        directories = filter(None, map(kernel_directory_of, rocm_libraries()))
        excluded += [f"{libraries}/{name}/*" for name in directories]
    return [
        *("tar", "--create", "--auto-compress", "--force-local", f"--file={file}", "--sort=name"),
        *("--owner=0", "--group=0", "--numeric-owner", "--anchored"),
        *(f"--exclude=./{name}" for name in excluded),
        *(f"--directory={sdk.installation.root}", "."),
    ]
