"""Running a command in an image. Each gets a container of its own, with no network."""

import csv
import io
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from hipship.base import process
from hipship.base.diagnose import first_error
from hipship.base.errors import NotOnMachineError
from hipship.base.process import Command
from hipship.sdk.engine import Engine
from hipship.sdk.sandbox import Mount, Root, Sandbox, over_own

# A container outlives its client. If this shell or hipship is killed, a watcher outside their group
# ends the client, which may still be making the container, and then removes that.
# No --rm: with that, docker's client on podman's API reports success whatever the command did.
_WATCHED = """
setsid sh -c '
    while kill -0 "$0" && kill -0 "$1"; do sleep 1; done
    kill -s KILL -- "-$0"; shift; exec "$@"
' $$ $PPID {remove} >/dev/null 2>&1 &
watcher=$!
"$@"
status=$?
{after} >/dev/null 2>&1
kill $watcher 2>/dev/null
exit $status
"""

# No exec: as process 1, the command would be deaf to signals, and to its own abort().
_ENTER = 'umask 022; "$@"; exit'


@dataclass(frozen=True)
class Container(Root):
    engine: Engine
    image: str
    # Over the image's own variables. Its PATH stands in for that of a Debian root.
    env: Mapping[str, str] = field(default_factory=dict)
    # Further options of `run`.
    options: Sequence[str] = ()
    # Of a throw-away root: the image that each of its steps has left.
    layers: list[str] | None = None
    # The name of a container that is kept after its command, which runs as root.
    kept_as: str = ""

    def wrap(self, sandbox: Sandbox, command: Command) -> list[str | Path]:
        name = self.kept_as or _new_name()
        env = over_own(sandbox.variables, self.env)
        # Not by --env, which a commit would keep.
        variables = [f"{key}={value}" for key, value in {**self.env, **env}.items()]
        image = self.layers[-1] if self.layers else self.image
        run = [*self.engine.command, "run", f"--name={name}", *self._options(sandbox), image]
        remove = process.render(self._removal(name))
        watched = _WATCHED.format(remove=remove, after=":" if self.kept_as else remove)
        enter = ["/bin/sh", "-c", _ENTER, "hipship"]
        return ["sh", "-c", watched, "hipship", *run, *variables, *enter, *command]

    def require_start(self, reference: str) -> None:
        result = Sandbox(self).capture(["true"])
        if not result.ok:
            raise NotOnMachineError(
                f"{self.engine.name} can't start {reference}: {first_error(result.output)}",
                f"The image needs env and /bin/sh. Make `{self.engine.name} run` work with it, or "
                "name another engine, or options for this one, in HIPSHIP_CONTAINER_ENGINE.",
            )

    def _removal(self, *names: str) -> list[str]:
        return [*self.engine.command, "rm", "--force", "--volumes", *names]

    def _options(self, sandbox: Sandbox) -> Iterator[str]:
        yield from ("--pull=never", "--interactive", "--log-driver=none", "--entrypoint=env")
        yield from ("--security-opt=label=disable", f"--workdir={sandbox.cwd}", *self.options)
        # Its shell ignores SIGTERM, and podman would leave a hung test on the GPU for 10 s more.
        yield "--stop-signal=SIGKILL"
        yield "--network=host" if sandbox.network else "--network=none"
        yield f"--user={'0:0' if self.kept_as else self.engine.user}"
        if sandbox.is_attached and os.isatty(0) and os.isatty(1):
            yield "--tty"
        if not sandbox.writable:
            yield "--read-only"
        # The last of one name wins, as with bubblewrap.
        mounts = {mount.inside: mount for mount in sandbox.mounts}
        for directory in ("/tmp", "/var/tmp"):
            if directory not in mounts:
                yield f"--tmpfs={directory}:rw,exec,mode=1777"
        yield from self._devices([mount for mount in sandbox.mounts if mount.is_device])
        # The engine brings a /sys of its own.
        for mount in mounts.values():
            if not mount.is_device and mount.inside != "/sys":
                yield _bind(mount)

    def _devices(self, nodes: Sequence[Mount]) -> Iterator[str]:
        yield from (f"--device={node.host}:{node.inside}" for node in nodes)
        if nodes:
            # The default profile refuses the calls by which ROCm places memory.
            yield "--security-opt=seccomp=unconfined"
            groups = sorted({str(node.host.stat().st_gid) for node in nodes})
            is_mapped = self.engine.is_podman and self.engine.is_rootless
            yield from (
                f"--group-add={each}" for each in (["keep-groups"] if is_mapped else groups)
            )

    @contextmanager
    def throwaway(self) -> Iterator["Container"]:
        layers: list[str] = []
        try:
            yield replace(self, layers=layers)
        finally:
            if layers:
                self._remove_images(layers)

    def _remove_images(self, layers: Sequence[str]) -> None:
        """After Ctrl-C or a time-out, a container that its watcher has yet to see holds them."""
        listing = ["ps", "--all", "--quiet", *(f"--filter=ancestor={each}" for each in layers)]
        if left := process.run([*self.engine.command, *listing], cleans_up=True).stdout.split():
            process.run(self._removal(*left), cleans_up=True)
        process.run([*self.engine.command, "rmi", *reversed(layers)], cleans_up=True)

    @contextmanager
    def keeping_changes(self) -> Iterator["Container"]:
        assert self.layers is not None
        name = _new_name()
        try:
            yield replace(self, kept_as=name)
            self.engine.read("commit", "--pause=false", name, f"localhost/hipship-view:{name}")
            self.layers.append(f"localhost/hipship-view:{name}")
        finally:
            process.run(self._removal(name), cleans_up=True)


def _new_name() -> str:
    return f"hipship-{uuid.uuid4().hex[:16]}"


def _bind(mount: Mount) -> str:
    """The option is a row of CSV, so any path can be quoted."""
    fields = ["type=bind", f"source={mount.host.absolute()}", f"target={mount.inside}"]
    row = io.StringIO()
    csv.writer(row, lineterminator="").writerow(fields if mount.writable else [*fields, "readonly"])
    return f"--mount={row.getvalue()}"
