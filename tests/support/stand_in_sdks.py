"""Stand-ins that let commands open a local or an image SDK with no compiler and no engine."""

import json
import os
import shlex

from support.layouts import make_tree

IMAGE_ID = f"sha256:{'1' * 64}"
IMAGE_DIGEST = f"sha256:{'3' * 64}"
PYTHON = {"version": "3.12", "build": "", "folders": {}, "packages": []}

_ENGINE = """\
cd "$(dirname "$0")"
case "$1 $*" in
    "pull "*) {pull} && printf '%s\\n' "$3" >> pulled ;;
    "image "*) cat image.json 2>/dev/null < pulled || {{ echo "No such image" >&2; false; }} ;;
    "info "*) echo {{}} ;;
    "run "*" python3 -I -c "*) cat scan.json ;;
    "run "*" python3 -c "*) cat python.json ;;
    "run "*) printf '%s\\n' "$@" ;;
esac
"""


def path_with_build_tools(directory):
    """Return a PATH with a cmake and a ninja that do nothing, which a local SDK looks for."""
    for tool in make_tree(directory, "cmake = #!/bin/sh", "ninja = #!/bin/sh").iterdir():
        tool.chmod(0o755)
    return f"{directory}:{os.defpath}"


def scan_of(root, env=None):
    """Return what hipship's scan prints in an image that has this directory's files."""
    files, links = {}, {}
    for path in root.rglob("*"):
        inside = f"/{path.relative_to(root)}"
        if path.is_symlink():
            links[inside] = f"/{path.resolve().relative_to(root)}"
        elif path.is_file():
            files[inside] = path.read_text()
    return {"files": files, "links": links, "programs": ["cmake", "ninja"], "env": env or {}}


def make_engine(directory, scan, *, pull="true", repository="a/b"):
    """Return the variables that select an engine which has one image, once `pull` succeeds.

    It adds each pulled name to the file `pulled`. Commands in the image only echo themselves.
    """
    digests = [f"b-a/b@sha256:{'2' * 64}", f"{repository}@{IMAGE_DIGEST}"]
    image = {"Id": IMAGE_ID.removeprefix("sha256:"), "RepoDigests": digests, "Config": {}}
    directory.mkdir(exist_ok=True)
    for name, answer in (("image", [image]), ("scan", scan), ("python", PYTHON)):
        (directory / f"{name}.json").write_text(json.dumps(answer))
    (directory / "engine").write_text(_ENGINE.format(pull=pull))
    return {"HIPSHIP_CONTAINER_ENGINE": shlex.join(["sh", str(directory / "engine")])}
