"""Builds manylinux wheels with the project's own back end, and repairs them with auditwheel."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.version import Version

from hipship.compiler.environment import cmake_script
from hipship.compiler.manylinux import PLATFORM, with_compilers
from hipship.config.loader import Recipe, has_python
from hipship.formats.base import WORKSPACE, BuildContext, FormatNeeds, run_commands
from hipship.formats.wheel.cmake_project import BUILD_DIRECTORY
from hipship.patches.patch import Patch
from hipship.project.python import requirements_of
from hipship.python_env.packages import INSIDE, PIP_INSTALL, with_wheels
from hipship.rocm.libraries import rocm_libraries, stem_of
from hipship.runtime.base import Sandbox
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


class Wheel:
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

    def sandbox(self, build: BuildContext) -> Sandbox:
        toolbox = build.toolbox
        tools = with_wheels(build.sandbox, toolbox.cache, toolbox.sdk, build.inputs.wheels)
        # The CMake packages of PyTorch and pybind11 lie among the build's requirements.
        prefixes = ":".join(filter(None, [tools.env.get("CMAKE_PREFIX_PATH"), INSIDE]))
        env = dict.fromkeys(("SKBUILD_BUILD_DIR", "HIPSHIP_BUILD_DIR"), BUILD_DIRECTORY)
        env["CMAKE_PREFIX_PATH"] = prefixes
        cwd = build.project if build.project_on_host.is_dir() else None
        return with_compilers(tools, build).extended(env=env, cwd=cwd)

    def build(self, build: BuildContext) -> list[Path]:
        # The readers are slow to import, and a cached run needs none.
        from hipship.binary.reader import read_artifact
        from hipship.formats.wheel.cmake_project import build_plain_wheel
        from hipship.formats.wheel.wheel_file import local_version, retag

        sdk, sandbox, settings = build.toolbox.sdk, self.sandbox(build), build.settings
        if has_python(build.recipe.project):
            run_commands(sandbox, "before-wheel", settings.before_wheel)
            options = [f"-C{name}={value}" for name, value in settings.config_settings.items()]
            back_end = ["python3", "-m", "build", "--wheel", "--no-isolation", *options]
            _run(sandbox, "the build", [*back_end, "-o", f"{WORKSPACE}/built"])
        else:
            build_plain_wheel(build, sandbox, build.workspace / "built")
        (built,) = (build.workspace / "built").iterdir()
        binaries = read_artifact(built).binaries
        if not binaries:
            remedy = "Build it in build.before-wheel, or turn it on in build.definitions."
            raise StepFailedError(f"{built.name} holds no compiled code", remedy, sandbox.log)
        for name in (binary.path for binary in binaries):
            plain = f"{stem_of(Path(name).name)}.so" if ".so" in Path(name).name else ""
            if any(fnmatchcase(plain, pattern) for pattern in _TORCH_LIBRARIES):
                remedy = "Don't install it: a process must use the one that `import torch` loads."
                raise StepFailedError(f"{name} is a copy of PyTorch's library", remedy, sandbox.log)
        needs = [soname for binary in binaries for soname in binary.needs]
        rocm = local_version(needs, sdk.rocm, sdk.vendor).removeprefix("rocm")
        local = Version(f"0+{settings.local_version.replace('{rocm}', rocm)}").local
        tagged = retag(built, str(local), build.workspace / "tagged", build.imposed_version)
        external = [f"{stem}.so" for stem in rocm_libraries()] + settings.external_libraries
        _run(
            sandbox,
            "auditwheel",
            [
                *("auditwheel", "repair", "--plat", PLATFORM, "--only-plat"),
                *(f"--exclude={name}*" for name in (*external, *_TORCH_LIBRARIES)),
                *("--wheel-dir", f"{WORKSPACE}/repaired", f"{WORKSPACE}/tagged/{tagged.name}"),
            ],
        )
        return list((build.workspace / "repaired").iterdir())

    def source_package(self, build: BuildContext, patches: Sequence[Patch]) -> list[Path]:
        from hipship.formats.wheel.sdist import make_sdist

        return make_sdist(build, self.sandbox(build), patches)

    def install(self, view: Sandbox, artifacts: Sequence[str]) -> None:
        view.check(
            "pip install",
            [*PIP_INSTALL, "--break-system-packages", *artifacts],
            "Tests have no network: name what the wheel depends on in test.requires.",
        )

    def installed_path(self, sdk: Sdk, member: str) -> str:
        packages = sdk.python_directories["platlib"]
        if placed := re.fullmatch(r"[^/]+\.data/(\w+)/(.+)", member):
            directory = sdk.python_directories.get(placed[1], packages)
            return f"{directory}/{placed[2]}"
        return f"{packages}/{member}"


def _run(sandbox: Sandbox, what: str, command: Sequence[str]) -> None:
    result = sandbox.run(command)
    if not result.ok:
        remedies = (text for sign, text in _REMEDIES.items() if re.search(sign, result.output))
        raise failure(what, result.output, sandbox.log, next(remedies, ""))


# A CUDA cell's wheel. It is for tests on machines like this one, and is no manylinux wheel.


class CudaWheel(Wheel):
    def needs(self, recipe: Recipe) -> FormatNeeds:
        return FormatNeeds()

    def sandbox(self, build: BuildContext) -> Sandbox:
        (build.workspace / "cell.cmake").write_text(
            build.sandbox.spell(cmake_script(build.definitions))
        )
        env = {"CMAKE_TOOLCHAIN_FILE": f"{WORKSPACE}/cell.cmake"}
        tools = with_wheels(
            build.sandbox, build.toolbox.cache, build.toolbox.sdk, build.inputs.wheels
        )
        return tools.extended(env=env, cwd=build.project)

    def build(self, build: BuildContext) -> list[Path]:
        from hipship.formats.wheel.wheel_file import retag  # Slow to import.

        require_network("the build tools of a CUDA cell, which pip downloads for every build")
        sandbox, settings = self.sandbox(build), build.settings
        run_commands(sandbox, "before-wheel", settings.before_wheel)
        options = [f"-C{name}={value}" for name, value in settings.config_settings.items()]
        pip = ["python3", "-m", "pip", "wheel", "-v", "--no-deps", *options]
        sandbox.extended(env=PIP_ANYWHERE).check(
            "the build", [*pip, "-w", f"{WORKSPACE}/built", "."]
        )
        (built,) = (build.workspace / "built").iterdir()
        tagged = build.workspace / "tagged"
        return [retag(built, build.toolbox.sdk.name, tagged, build.imposed_version)]
