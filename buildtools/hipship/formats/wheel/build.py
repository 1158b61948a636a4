"""Builds manylinux wheels with the project's own back end, and repairs them with auditwheel."""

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
from hipship.binary.model import Artifact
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
from hipship.formats.wheel.cmake_project import BUILD_DIRECTORY
from hipship.formats.wheel.manylinux import PLATFORM, with_compilers
from hipship.project.python import requirements_of
from hipship.python_env.packages import PIP_INSTALL, with_wheels
from hipship.rocm.libraries import rocm_libraries, stem_of
from hipship.runtime.base import Runtime
from hipship.sdk.base import PIP_ANYWHERE, Sdk
from hipship.util.errors import BadInputError, StepFailedError, failure
from hipship.util.settings import require_network

# manylinux wheels, built by the project's own back end and repaired by auditwheel.

# auditwheel runs in the SDK, so that what it bundles is what the build linked with.
_TOOLS = ("auditwheel>=6.3", "build>=1.2", "patchelf>=0.17")
# As PEP 517 says, for a project that names none.
_DEFAULT_BACK_END = ("setuptools>=70.1",)
_TORCH_LIBRARIES = (
    *("libtorch.so", "libtorch_cpu.so", "libtorch_hip.so", "libtorch_cuda.so"),
    *("libtorch_python.so", "libtorch_global_deps.so", "libc10.so", "libc10_*.so"),
    *("libshm.so", "libcaffe2_nvrtc.so"),
)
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
        layers = (recipe.config.build, *recipe.config.overrides)
        if not (recipe.project / "CMakeLists.txt").exists() and not any(
            e.before_wheel for e in layers
        ):
            raise BadInputError(
                f"a wheel needs a pyproject.toml, setup.py or CMakeLists.txt in {recipe.project}",
                "Set package.subdirectory, or have build.before-wheel fill $HIPSHIP_PREFIX.",
            )
        return FormatNeeds(python=_TOOLS, sysroot=True)

    def for_sdk(self, sdk: Sdk) -> Format:
        return CudaWheel() if sdk.cuda else self

    def runtime(self, build: BuildContext) -> Runtime:
        tools = with_wheels(build.runtime, build.sdk, build.inputs.wheels, for_cmake=True)
        directory = build.inside(BUILD_DIRECTORY)
        env = dict.fromkeys(("SKBUILD_BUILD_DIR", "HIPSHIP_BUILD_DIR"), directory)
        cwd = build.inside(build.project) if build.project.is_dir() else None
        return with_compilers(tools, build).extended(env=env, cwd=cwd)

    def build(self, build: BuildContext) -> list[Path]:
        # The readers are slow to import, and a cached run needs none.
        from hipship.binary.reader import read_artifact
        from hipship.formats.wheel.cmake_project import build_plain_wheel
        from hipship.formats.wheel.wheel_file import local_version, retag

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
        if not binaries:
            remedy = "Build it in build.before-wheel, or turn it on in build.definitions."
            raise StepFailedError(f"{built.name} holds no compiled code", remedy, runtime.log)
        for name in (binary.path for binary in binaries):
            plain = f"{stem_of(Path(name).name)}.so" if ".so" in Path(name).name else ""
            if any(fnmatchcase(plain, pattern) for pattern in _TORCH_LIBRARIES):
                remedy = "Don't install it: a process must use the one that `import torch` loads."
                raise StepFailedError(f"{name} is a copy of PyTorch's library", remedy, runtime.log)
        needs = [soname for binary in binaries for soname in binary.needs]
        rocm = local_version(needs, sdk.rocm, sdk.vendor).removeprefix("rocm")
        local = Version(f"0+{settings.local_version.replace('{rocm}', rocm)}").local
        tagged = retag(built, str(local), build.workspace / "tagged", build.imposed_version)
        external = [f"{stem}.so" for stem in rocm_libraries()] + settings.external_libraries
        _run(
            runtime,
            "auditwheel",
            [
                *("auditwheel", "repair", "--plat", PLATFORM, "--only-plat"),
                *(f"--exclude={name}*" for name in (*external, *_TORCH_LIBRARIES)),
                *("--wheel-dir", build.inside("repaired"), build.inside(f"tagged/{tagged.name}")),
            ],
        )
        return list((build.workspace / "repaired").iterdir())

    def produce(self, steps: CellSteps, directory: Path) -> list[str]:
        if not steps.recipe.config.wheel.groups_of(steps.archs):
            return steps.build(directory)
        from hipship.formats.wheel.repack import produce_groups  # Slow to import.

        return produce_groups(steps, directory)

    def merge(
        self, parts: Sequence[tuple[CellSteps, Sequence[Path]]], directory: Path, log: Path
    ) -> list[Manifest]:
        from hipship.formats.wheel.repack import produce_universal  # Slow to import.

        return produce_universal(parts, directory, log)

    def annotate(self, build: BuildContext, artifact: Path, manifest: Manifest) -> Manifest:
        """Record what each binary that CMake built with Ninja was built from.

        That is the evidence that one SDK's copy can serve all in a universal wheel, which refuses
        a binary that has none.
        """
        if not (build.workspace / BUILD_DIRECTORY / "build.ninja").exists():
            return manifest
        shutil.copyfile(_HOST_INPUTS_PROGRAM, build.workspace / _HOST_INPUTS_PROGRAM.name)
        paths = map(build.inside, (_HOST_INPUTS_PROGRAM.name, str(artifact), BUILD_DIRECTORY, ""))
        result = self.runtime(build).capture(["python3", "-IS", *paths])
        host_inputs = json.loads(result.stdout) if result.ok else {}
        return manifest.model_copy(update={"host_inputs": host_inputs})

    def source_package(self, build: BuildContext) -> list[Path]:
        from hipship.formats.wheel.sdist import make_sdist

        return make_sdist(build, self.runtime(build))

    def install(self, target: InstallContext) -> Installed:
        runtime, directory = target.runtime, target.directory
        if runtime.is_sandbox:
            places = target.sdk.python_directories
            if target.python:
                # That Python's own prefix is shared, and read-only.
                runtime = runtime.extended(env={"PIP_USER": "1", "PYTHONUSERBASE": "/usr/local"})
                places = places | {"platlib": f"/usr/local/lib/python{target.python}/site-packages"}
            runtime.check(
                "pip install",
                [*PIP_INSTALL, "--break-system-packages", *target.artifacts],
                "Tests have no network: name what the wheel depends on in test.requires.",
            )
            return Installed(runtime, partial(_locate, places))
        pip = ["python3", "-m", "pip", "install", "--disable-pip-version-check", "--no-index"]
        command = [*pip, "--no-deps", "--target", directory, *target.artifacts]
        runtime.extended(env=PIP_ANYWHERE).check("pip install", command)
        runtime = runtime.searching("PYTHONPATH", directory).searching("PATH", f"{directory}/bin")
        places = {"platlib": directory, "scripts": f"{directory}/bin"}
        return Installed(runtime, partial(_locate, places))

    def package_name(self, file: Path) -> str:
        return file.name.split("-")[0].lower()


def _locate(places: Mapping[str, str], member: str) -> str:
    """Return where pip puts a wheel's member, given its directories by the names in wheels."""
    if placed := re.fullmatch(r"[^/]+\.data/(\w+)/(.+)", member):
        return f"{places.get(placed[1], places['platlib'])}/{placed[2]}"
    return f"{places['platlib']}/{member}"


def _run(runtime: Runtime, what: str, command: Sequence[str]) -> None:
    result = runtime.run(command)
    if not result.ok:
        remedies = (text for sign, text in _REMEDIES.items() if re.search(sign, result.output))
        raise failure(what, result.output, runtime.log, next(remedies, ""))


# A CUDA cell's wheel. It is for tests on machines like this one, and is no manylinux wheel.


class CudaWheel(Wheel):
    def needs(self, recipe: Recipe) -> FormatNeeds:
        return FormatNeeds()

    def runtime(self, build: BuildContext) -> Runtime:
        (build.workspace / "cell.cmake").write_text(cmake_script(build.definitions))
        env = {"CMAKE_TOOLCHAIN_FILE": build.inside("cell.cmake")}
        tools = with_wheels(build.runtime, build.sdk, build.inputs.wheels)
        return tools.extended(env=env, cwd=build.inside(build.project))

    def build(self, build: BuildContext) -> list[Path]:
        from hipship.formats.wheel.wheel_file import retag  # Slow to import.

        require_network("the build tools of a CUDA cell, which pip downloads for every build")
        runtime, settings = self.runtime(build), build.settings
        run_commands(runtime, "before-wheel", settings.before_wheel)
        options = [f"-C{name}={value}" for name, value in settings.config_settings.items()]
        pip = ["python3", "-m", "pip", "wheel", "-v", "--no-deps", *options]
        runtime.extended(env=PIP_ANYWHERE).check(
            "the build", [*pip, "-w", build.inside("built"), "."]
        )
        (built,) = (build.workspace / "built").iterdir()
        tagged = build.workspace / "tagged"
        return [retag(built, build.sdk.name, tagged, build.imposed_version)]

    def read(self, file: Path) -> Artifact:
        """Read a wheel with its fat binaries as bundles, which are their equal for AMD's GPUs."""
        artifact = super().read(file)
        binaries = tuple(replace(binary, bundles=binary.fatbins) for binary in artifact.binaries)
        return replace(artifact, binaries=binaries)
