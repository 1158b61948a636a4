"""Builds manylinux wheels with the project's own back end and auditwheel, and installs them.

The modules that do the work are imported where they are used, since a cached build needs none.
"""

import json
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from packaging.version import Version

from hipship.artifacts.manifest import Manifest
from hipship.binary.model import Artifact, Binary
from hipship.compiler.environment import cmake_script
from hipship.config.loader import Recipe, has_python
from hipship.formats.base import (
    BuildContext,
    CellSteps,
    Format,
    FormatNeeds,
    InstallContext,
    Installed,
    run_commands,
)
from hipship.formats.wheel import BUILD_DIRECTORY
from hipship.project.python import requirements_of
from hipship.python_env.packages import PIP_INSTALL, with_wheels
from hipship.rocm.libraries import differences_from_amd, rocm_library_patterns, stem_of
from hipship.rocm.prefix_libraries import is_compiler_runtime, unlisted_libraries
from hipship.runtime.base import Runtime
from hipship.sdk.base import PIP_ANYWHERE, Sdk
from hipship.util import progress
from hipship.util.errors import BadInputError, StepFailedError, failure
from hipship.util.settings import require_network

# auditwheel runs in the SDK, so that what it bundles is what the build linked with.
_TOOLS = ("auditwheel>=6.3", "build>=1.2", "patchelf>=0.17")
# For a project that names no back end, as PEP 517 says.
_DEFAULT_BACK_END = ("setuptools>=70.1",)
_TORCH_LIBRARIES = (
    *("libtorch.so", "libtorch_cpu.so", "libtorch_hip.so", "libtorch_cuda.so"),
    *("libtorch_python.so", "libtorch_global_deps.so", "libc10.so", "libc10_*.so"),
    *("libshm.so", "libcaffe2_nvrtc.so"),
)
# By a pattern in the output of a command that failed.
_REMEDIES = {
    "(Missing|Unmet) dependencies|ModuleNotFoundError": "Add what it lacks to build.requires.",
    "too-recent versioned symbols|could not be located": (
        "The SDK's libraries are too new to bundle. "
        "Name those that the project links in build.external-libraries, or build without them."
    ),
}
_HOST_INPUTS_PROGRAM = Path(__file__).with_name("host_inputs_program.py")


class Wheel(Format):
    suffixes = (".whl",)
    names_variants = True
    supports_cuda = True

    def needs(self, recipe: Recipe) -> FormatNeeds:
        if has_python(recipe.project):
            declared = requirements_of(recipe, "build-system", "requires") or _DEFAULT_BACK_END
            return FormatNeeds(python=[*declared, *_TOOLS], sysroot=True)
        tables = (recipe.config.build, *recipe.config.overrides)
        has_commands = any(table.before_wheel for table in tables)
        if not has_commands and not (recipe.project / "CMakeLists.txt").exists():
            raise BadInputError(
                f"a wheel needs a pyproject.toml, setup.py or CMakeLists.txt in {recipe.project}",
                "Set package.subdirectory, or have build.before-wheel fill $HIPSHIP_PREFIX.",
            )
        return FormatNeeds(python=_TOOLS, sysroot=True)

    def for_sdk(self, sdk: Sdk) -> Format:
        return CudaWheel() if sdk.cuda else self

    def runtime(self, build: BuildContext) -> Runtime:
        from hipship.formats.manylinux import with_compilers

        tools = with_wheels(build.runtime, build.sdk, build.inputs.wheels, for_cmake=True)
        directory = build.inside(BUILD_DIRECTORY)
        env = dict.fromkeys(("SKBUILD_BUILD_DIR", "HIPSHIP_BUILD_DIR"), directory)
        cwd = build.inside(build.project) if build.project.is_dir() else None
        return with_compilers(tools, build).extended(env=env, cwd=cwd)

    def build(self, build: BuildContext) -> list[Path]:
        from hipship.binary.reader import read_artifact
        from hipship.formats.manylinux import PLATFORM
        from hipship.formats.wheel.cmake_project import build_plain_wheel
        from hipship.formats.wheel.wheel_file import retag

        sdk, runtime, settings = build.sdk, self.runtime(build), build.settings
        if has_python(build.recipe.project):
            run_commands(runtime, "before-wheel", settings.before_wheel)
            options = [f"-C{name}={value}" for name, value in settings.config_settings.items()]
            back_end = ["python3", "-m", "build", "--wheel", "--no-isolation", *options]
            _run(runtime, "the build", [*back_end, "-o", build.inside("built")])
        else:
            build_plain_wheel(build, runtime, build.workspace / "built")
        (built,) = (build.workspace / "built").iterdir()
        binaries = read_artifact(built).binaries
        _check_binaries(built, binaries, runtime.log)

        needs = [soname for binary in binaries for soname in binary.needs]
        local = settings.local_version.replace("{rocm}", rocm_tag(needs, sdk.rocm, sdk.vendor))
        local = str(Version(f"0+{local}").local)
        tagged = retag(built, local, build.workspace / "tagged", build.epoch, build.imposed_version)

        repair = ["auditwheel", "repair", "--plat", PLATFORM, "--only-plat"]
        repair += [f"--exclude={pattern}" for pattern in _left_to_rocm(sdk, needs)]
        external = (*settings.external_libraries, *_TORCH_LIBRARIES)
        repair += [f"--exclude={name}*" for name in external]
        repair += ["--wheel-dir", build.inside("repaired"), build.inside(tagged)]
        _run(runtime, "auditwheel", repair)
        return list((build.workspace / "repaired").iterdir())

    def produce(self, steps: CellSteps, directory: Path) -> list[str]:
        if not steps.recipe.config.wheel.groups_of(steps.archs):
            return steps.build(directory)
        from hipship.formats.wheel.repack import produce_groups

        return produce_groups(steps, directory)

    def merge(
        self, parts: Sequence[tuple[CellSteps, Sequence[Path]]], directory: Path, log: Path
    ) -> list[Manifest]:
        from hipship.formats.wheel.repack import produce_universal

        return produce_universal(parts, directory, log)

    def annotate(self, build: BuildContext, artifact: Path, manifest: Manifest) -> Manifest:
        """Add hashes of each binary's sources, flags and SDK headers to a Ninja build's manifest.

        A universal wheel needs them as evidence that one SDK's copy of a binary can serve all SDKs,
        and refuses to share a binary without them.
        """
        if not (build.workspace / BUILD_DIRECTORY / "build.ninja").exists():
            return manifest
        shutil.copyfile(_HOST_INPUTS_PROGRAM, build.workspace / _HOST_INPUTS_PROGRAM.name)
        command = ["python3", "-IS", build.inside(_HOST_INPUTS_PROGRAM.name)]
        command += [build.inside(artifact), build.inside(BUILD_DIRECTORY), build.inside()]
        result = self.runtime(build).capture(command)
        host_inputs = json.loads(result.stdout) if result.ok else {}
        return manifest.model_copy(update={"host_inputs": host_inputs})

    def source_package(self, build: BuildContext) -> list[Path]:
        from hipship.formats.wheel.sdist import make_sdist

        return make_sdist(build, self.runtime(build))

    def install(self, target: InstallContext) -> Installed:
        runtime, directory = target.runtime, target.directory
        if runtime.is_sandbox:
            scheme = target.sdk.python.folders
            if target.python:
                # That Python's own prefix is shared, and read-only.
                runtime = runtime.extended(env={"PIP_USER": "1", "PYTHONUSERBASE": "/usr/local"})
                scheme = scheme | {"platlib": f"/usr/local/lib/python{target.python}/site-packages"}
            runtime.check(
                "pip install",
                ["python3", *PIP_INSTALL, "--break-system-packages", *target.artifacts],
                "Tests have no network: name what the wheel depends on in test.requires.",
            )
            return Installed(runtime, partial(_locate, scheme))
        pip = ["python3", "-m", "pip", "install", "--disable-pip-version-check", "--no-index"]
        command = [*pip, "--no-deps", "--target", directory, *target.artifacts]
        runtime.extended(env=PIP_ANYWHERE).check("pip install", command)
        runtime = runtime.searching("PYTHONPATH", directory).searching("PATH", f"{directory}/bin")
        scheme = {"platlib": directory, "scripts": f"{directory}/bin"}
        return Installed(runtime, partial(_locate, scheme))

    def package_name(self, file: Path) -> str:
        return file.name.split("-")[0].lower()


class CudaWheel(Wheel):
    """A wheel built with a CUDA toolkit. It is only for tests on like machines: not manylinux."""

    def needs(self, recipe: Recipe) -> FormatNeeds:
        return FormatNeeds()

    def runtime(self, build: BuildContext) -> Runtime:
        (build.workspace / "cell.cmake").write_text(cmake_script(build.definitions))
        env = {"CMAKE_TOOLCHAIN_FILE": build.inside("cell.cmake")}
        tools = with_wheels(build.runtime, build.sdk, build.inputs.wheels)
        return tools.extended(env=env, cwd=build.inside(build.project))

    def build(self, build: BuildContext) -> list[Path]:
        from hipship.formats.wheel.wheel_file import retag

        require_network("the build tools of a CUDA cell, which pip downloads for every build")
        runtime, settings = self.runtime(build), build.settings
        run_commands(runtime, "before-wheel", settings.before_wheel)
        options = [f"-C{name}={value}" for name, value in settings.config_settings.items()]
        pip = ["python3", "-m", "pip", "wheel", "-v", "--no-deps", *options]
        pip += ["-w", build.inside("built"), "."]
        runtime.extended(env=PIP_ANYWHERE).check("the build", pip)
        (built,) = (build.workspace / "built").iterdir()
        tagged = build.workspace / "tagged"
        return [retag(built, build.sdk.name, tagged, build.epoch, build.imposed_version)]

    def read(self, file: Path) -> Artifact:
        """Read a wheel so that the architecture check sees CUDA fat binaries, not HIP bundles."""
        artifact = super().read(file)
        binaries = tuple(replace(binary, bundles=binary.fatbins) for binary in artifact.binaries)
        return replace(artifact, binaries=binaries)


def rocm_tag(needs: list[str], rocm: str, vendor: str) -> str:
    """Return the ROCm part of a wheel's local version, such as 7.2 or 7.2.debian.

    Plain X.Y promises that the wheel loads on AMD's release. The vendor is added if the sonames in
    `needs` differ from AMD's.
    """
    return f"{rocm}.{vendor}" if vendor != "amd" and differences_from_amd(needs, rocm) else rocm


def _left_to_rocm(sdk: Sdk, needs: Sequence[str]) -> list[str]:
    """Return patterns for the libraries that the user's ROCm provides, which are never bundled."""
    patterns = rocm_library_patterns()
    for soname, file in unlisted_libraries(sdk.installation).items():
        if is_compiler_runtime(soname):
            continue
        patterns.append(soname)
        if soname in needs:
            progress.note(f"{soname} is not bundled, since it is ROCm's {sdk.inside(file)}")
    return patterns


def _check_binaries(wheel: Path, binaries: Sequence[Binary], log: Path | None) -> None:
    """Raise if a wheel has no binary, or has a copy of one of PyTorch's libraries."""
    if not binaries:
        remedy = "Build it in build.before-wheel, or turn it on in build.definitions."
        raise StepFailedError(f"{wheel.name} holds no compiled code", remedy, log)
    for binary in binaries:
        name = f"{stem_of(binary.name)}.so"
        if ".so" in binary.name and any(fnmatchcase(name, torch) for torch in _TORCH_LIBRARIES):
            remedy = "Don't install it: a process must use the one that `import torch` loads."
            raise StepFailedError(f"{binary.path} is a copy of PyTorch's library", remedy, log)


def _locate(scheme: Mapping[str, str], member: str) -> str:
    """Return where pip puts a wheel's member, given the install scheme's directories."""
    if data := re.fullmatch(r"[^/]+\.data/(\w+)/(.+)", member):
        return f"{scheme.get(data[1], scheme['platlib'])}/{data[2]}"
    return f"{scheme['platlib']}/{member}"


def _run(runtime: Runtime, what: str, command: Sequence[str]) -> None:
    result = runtime.run(command)
    if not result.ok:
        remedies = (text for cause, text in _REMEDIES.items() if re.search(cause, result.output))
        raise failure(what, result.output, runtime.log, next(remedies, ""))
