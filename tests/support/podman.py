"""Runs podman with a test's private storage and settings."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support.command import wait_until

# What works in a container or a small machine, where there is no systemd.
SETTINGS = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
tmp_dir = "{run}/tmp"
[network]
network_config_dir = "{run}/networks"
"""
STORAGE = '[storage]\ndriver = "overlay"\ngraphroot = "{directory}/images"\nrunroot = "{run}/run"\n'


@dataclass
class Podman:
    env: dict
    run: Path

    def __call__(self, *arguments):
        command, env = ["podman", *map(str, arguments)], {**os.environ, **self.env}
        result = subprocess.run(command, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def derive(self, image, script, tag):
        run = ["run", "--pull=never", "--network=none", "--name=derived"]
        self(*run, image, "sh", "-ec", script)
        self("commit", "derived", tag)
        self("rm", "derived")

    @contextmanager
    def as_docker(self):
        """Serve this podman's API, and yield the variables that make hipship use docker on it."""
        socket = self.run / "api"
        command = ["podman", "system", "service", "--time=0", f"unix://{socket}"]
        with subprocess.Popen(command, env={**os.environ, **self.env}) as service:
            try:
                wait_until(socket.exists, service)
                yield {"HIPSHIP_CONTAINER_ENGINE": f"docker --host unix://{socket}"}
            finally:
                service.terminate()


@contextmanager
def private_podman(directory):
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as run:
        env = {"HIPSHIP_CONTAINER_ENGINE": "podman", "XDG_RUNTIME_DIR": run}
        for name, text in (("CONTAINERS_CONF", SETTINGS), ("CONTAINERS_STORAGE_CONF", STORAGE)):
            (directory / name).write_text(text.format(directory=directory, run=run))
            env[name] = str(directory / name)
        podman = Podman(env, Path(run))
        try:
            yield podman
        finally:
            podman("rmi", "--all", "--force")
            if os.geteuid():
                # Ends the process that holds a rootless podman's namespaces.
                podman("system", "migrate")
            # podman leaves its storage mounted on itself.
            subprocess.run(["umount", directory / "images/overlay"], capture_output=True)
