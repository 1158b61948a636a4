"""podman or docker: finding it, and what it says about its images."""

import functools
import json
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from hipship.base import process, progress, settings
from hipship.base.diagnose import first_error
from hipship.base.errors import MachineError, NotOnMachineError, SdkUnavailableError
from hipship.base.network import require_network
from hipship.sdk.lock import ImageLock

_NO_SUCH_IMAGE = re.compile(r"no such image|image not known|failed to find image", re.IGNORECASE)
_SHORT_NAME_REMEDY = (
    "Tell podman the image's registry, which for AMD's images is Docker Hub: make its host the one "
    "entry of `unqualified-search-registries` in ~/.config/containers/registries.conf, or put it "
    "in front of the SDK's `image` in the recipe."
)


@dataclass(frozen=True)
class Engine:
    command: tuple[str, ...]

    @property
    def name(self) -> str:
        return Path(self.command[0]).name

    def run(self, *arguments: str) -> process.CommandResult:
        return process.run([*self.command, *arguments])

    def read(self, *arguments: str) -> str:
        result = self.run(*arguments)
        if not result.ok:
            raise self._broken(arguments[0], result)
        return result.stdout.strip()

    def inspect(self, reference: str) -> ImageLock | None:
        """None if the engine has no such image. It asks no registry."""
        result = self.run("image", "inspect", reference)
        if not result.ok and _NO_SUCH_IMAGE.search(result.output):
            return None
        if not result.ok:
            raise self._broken("image inspect", result)
        image = json.loads(result.stdout)[0]
        # An image has a digest in each registry that it was pushed to.
        digests = sorted(
            (each.partition("@") for each in image.get("RepoDigests") or ()),
            key=lambda each: _closeness(repository_of(reference), each[0]),
        )
        return ImageLock(
            reference=reference,
            digest=digests[0][2] if digests else None,
            id=f"sha256:{image['Id'].removeprefix('sha256:')}",
        )

    def path_in(self, image: str) -> str | None:
        variables = json.loads(self.read("image", "inspect", image))[0]["Config"].get("Env") or ()
        return next((each[5:] for each in variables if each.startswith("PATH=")), None)

    def pull(self, reference: str) -> ImageLock:
        if reference.startswith("localhost/"):
            raise SdkUnavailableError(
                f"{self.name} has no image {reference}, and localhost/ names no registry",
                "Load or build it first. `hipship sdk export` makes one from a Debian SDK.",
            )
        require_network(f"the image {reference}")
        with progress.step(f"pull {reference}"):
            result = self.run("pull", "--quiet", reference)
            if not (image := result.ok and self.inspect(reference)):
                raise SdkUnavailableError(
                    f"{self.name} could not pull {reference}: {first_error(result.output)}",
                    _SHORT_NAME_REMEDY
                    if "short-name" in result.output
                    else f"Check its name, the network, and `{self.name} login`.",
                )
        return image

    @property
    def user(self) -> str:
        """Who, in a container, writes files that are our user's."""
        return "0:0" if os.geteuid() == 0 or self.is_rootless else f"{os.geteuid()}:{os.getegid()}"

    @property
    def is_rootless(self) -> bool:
        if re.search(r'"rootless": ?true|name=rootless', _information(self)):
            return True
        # podman 4.3 does not tell docker's client, but then its storage is ours.
        storage = json.loads(_information(self)).get("DockerRootDir") or ""
        return os.path.exists(storage) and os.stat(storage).st_uid == os.geteuid() != 0

    @property
    def is_podman(self) -> bool:
        """Also under docker's name."""
        return "buildahVersion" in _information(self)

    def _broken(self, what: str, result: process.CommandResult) -> MachineError:
        return NotOnMachineError(
            f"`{self.name} {what}` failed: {first_error(result.output)}",
            f"Make `{self.name} info` work, or name another engine in HIPSHIP_CONTAINER_ENGINE.",
        )


@functools.cache
def _information(engine: Engine) -> str:
    return engine.read("info", "--format={{json .}}")


def _closeness(asked: str, stored: str) -> tuple[bool, bool]:
    """Smallest for the same repository. podman stores full names, and docker short ones."""
    return asked != stored, not (asked.endswith(f"/{stored}") or stored.endswith(f"/{asked}"))


def repository_of(reference: str) -> str:
    return re.sub(r"(:[\w.-]+)?(@sha256:\w+)?$", "", reference, count=1)


def find_engine() -> Engine:
    chosen = settings.container_engine()
    for command in [chosen] if chosen else [("podman",), ("docker",)]:
        if shutil.which(command[0]):
            return Engine(command)
    raise NotOnMachineError(
        f"HIPSHIP_CONTAINER_ENGINE names {chosen[0]}, which is not installed"
        if chosen
        else "images need podman or docker, and neither is installed",
        "On Debian or Ubuntu: sudo apt-get install podman",
    )
