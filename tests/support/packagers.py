"""A packager's machine: an SDK and the distro's own tools, with none of hipship's settings."""

import io
import shutil
import subprocess
import tarfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

from hipship.compiler.ccache import with_ccache
from hipship.config.loader import find_recipe, load_recipe
from hipship.formats.base import get_format
from hipship.python_env.packages import wheels_for, with_wheels
from hipship.runtime.base import Mount
from hipship.sdk.lock import WheelRequest
from hipship.sdk.provider import SdkRequest
from hipship.util import namespaces
from hipship.util.cache import Cache


class Packager:
    """Runs scripts in /build. It uses hipship's ccache only so that nothing is compiled twice."""

    def __init__(self, cache, recipe, rocm, directory):
        self.directory, self._cache = directory, Cache(cache)
        self._sdk = SdkRequest.of(load_recipe(find_recipe(recipe)), rocm).install_whole(self._cache)
        workspace = Mount(directory, "/build", writable=True)
        runtime = self._sdk.runtime.extended(workspace, cwd="/build")
        self._runtime = with_ccache(runtime, self._sdk, workspace)

    def copy_in(self, files):
        for file in files:
            shutil.copy(file, self.directory)

    def with_conan(self):
        request = WheelRequest(requires=list(get_format("conan").install_requires))
        wheels = wheels_for(self._sdk, request)
        self._runtime = with_wheels(self._runtime, self._sdk, wheels)
        return self

    def run(self, script):
        return _output(self._runtime, script)

    def run_with_debs(self, debs, script):
        """Install debs and run a script as nobody: as root, autopkgtest calls su, which fails."""
        nobody = ["--unshare-user", "--uid", "65534", "--gid", "65534"]
        with self._sdk.runtime.throwaway(self._cache) as clean:
            runtime = replace(clean, mounts=self._runtime.mounts, cwd="/build")
            runtime.check("dpkg", ["dpkg", "--install", *(deb.name for deb in debs)])
            with mock.patch.object(namespaces, "sandbox_root_options", return_value=nobody):
                return _output(runtime, script)


def _output(runtime, script):
    result = runtime.capture(["sh", "-ec", script])
    assert result.ok, f"{result.stdout[-2000:]}\n{result.stderr[-3000:]}"
    return result.stdout


def one_artifact(cell, ending):
    (file,) = (Path(file) for file in cell["artifacts"] if file.endswith(ending))
    return file


def rpm_query(rpm, *options):
    return subprocess.check_output(["rpm", "--query", "--package", *options, rpm], text=True)


def rpm_files(rpm):
    """Return the contents of each regular file in an RPM, by name."""
    archive = subprocess.check_output(["rpm2archive", "-"], input=rpm.read_bytes())
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar if member.isfile()}
