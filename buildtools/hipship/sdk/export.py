"""A Debian SDK as a container image."""

import os
import re
from pathlib import Path

from hipship.rocm.libraries import kernel_directory_of, rocm_libraries
from hipship.runtime.base import SYSTEM_PATH
from hipship.runtime.container import find_engine
from hipship.sdk.base import Sdk
from hipship.util import process, progress
from hipship.util.errors import BadInputError, failure

# They tell of the machine that made the root.
_OF_THE_HOST = ("etc/hostname", "etc/resolv.conf", "etc/apt/sources.list", "var/log/*")


def export_sdk(sdk: Sdk, tag: str | None, file: Path | None, *, kernels: bool) -> str:
    """Returns the file's path, else the image's name."""
    tag = f"localhost/hipship/rocm:{sdk.name.replace('+', '_')}" if tag is None else tag
    if not re.fullmatch(r"([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]*)?", tag, re.ASCII):
        raise BadInputError(f"--tag: {tag!r} is no image's name, such as localhost/rocm:7.2")
    if file and (file.is_dir() or not file.parent.is_dir()):
        raise BadInputError(f"--output: {file} is a folder, or is in none")
    with progress.step(f"export SDK {sdk.name}"):
        if file:
            _to_file(sdk, file, kernels=kernels)
            return str(file.absolute())
        _to_engine(sdk, tag, kernels=kernels)
        return tag


def _to_engine(sdk: Sdk, tag: str, *, kernels: bool) -> None:
    """Through a pipe, since the archive would take gigabytes."""
    variables = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8", "HIPCXX": sdk.clang}
    changes = [*(f"ENV {name}={value}" for name, value in variables.items()), 'CMD ["bash"]']
    options = [f"--change={change}" for change in changes]
    importer = [*find_engine().command, "import", *options, "-", tag]
    pipe = f"{process.render(_tar(sdk, '-', kernels))} | {process.render(importer)}"
    result = process.run(["bash", "-o", "pipefail", "-c", pipe])
    if not result.ok:
        raise failure(f"importing SDK {sdk.name} as {tag}", result.stderr)


def _to_file(sdk: Sdk, file: Path, *, kernels: bool) -> None:
    """Compressed as the name's ending says. The file appears whole, or not at all."""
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
    libraries = sdk.installation.library_directory.relative_to(sdk.installation.root)
    directories = filter(None, map(kernel_directory_of, rocm_libraries()))
    left_out = [*_OF_THE_HOST, *(f"{libraries}/{name}/*" for name in directories if not kernels)]
    return [
        *("tar", "--create", "--auto-compress", "--force-local", f"--file={file}", "--sort=name"),
        *("--owner=0", "--group=0", "--numeric-owner", "--anchored"),
        *(f"--exclude=./{name}" for name in left_out),
        *(f"--directory={sdk.installation.root}", "."),
    ]
