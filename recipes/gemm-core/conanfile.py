"""gemm-core for Conan 2. ROCm and a BLAS come from the system."""

import os
import re
import tomllib
from pathlib import Path

from conan import ConanFile
from conan.errors import ConanInvalidConfiguration
from conan.tools.cmake import CMake, CMakeToolchain, cmake_layout
from conan.tools.files import apply_conandata_patches, copy, export_conandata_patches, rmdir

required_conan_version = ">=2.0"


def rocm_prefix() -> Path | None:
    named = (os.environ.get(name) for name in ("ROCM_PATH", "ROCM_HOME", "HIP_PATH"))
    prefixes = map(Path, filter(None, (*named, "/opt/rocm", "/opt/rocm/core", "/usr")))
    return next((each for each in prefixes if (each / "include/hip/hip_version.h").exists()), None)


def installed_rocm() -> str | None:
    """Return ROCm's major and minor version. Only AMD's states one: a distro's has HIP's."""
    prefix = rocm_prefix()
    if prefix is None:
        return None
    # /opt/rocm may have only links into the real prefix.
    release = (prefix / "include").resolve().parent / ".info/version"
    if release.exists():
        return ".".join(release.read_text().strip().split(".")[:2])
    header = (prefix / "include/hip/hip_version.h").read_text()
    return ".".join(re.findall(r"#define HIP_VERSION_(?:MAJOR|MINOR) +(\d+)", header)) or None


class GemmCore(ConanFile):
    name = "gemm-core"
    description = "GEMM with fused epilogues for ROCm and the CPU, with optional hipBLASLt"
    license = "Apache-2.0"
    topics = ("gemm", "blas", "hip", "rocm")
    package_type = "shared-library"
    settings = ("os", "arch", "compiler", "build_type")
    options = {
        "rocm": [None, "ANY"],
        "gpu_targets": ["ANY"],
        "rocblas": [True, False],
        "hipblaslt": [True, False],
        "python": [True, False],
    }
    options_description = {
        "rocm": "ROCm's version, such as 7.2. Default: the one that is installed",
        "gpu_targets": "GPU architectures, with semicolons, commas or spaces between them",
        "rocblas": "The rocBLAS back end. Default: on if the installed ROCm has its headers",
        "hipblaslt": "The hipBLASLt back end. Default: on if the installed ROCm has its headers",
        "python": "The Python package and the gemm-core command",
    }
    default_options = {"gpu_targets": "gfx90a;gfx942;gfx1030;gfx1100;gfx1201", "python": True}

    @property
    def _upstream(self) -> Path:
        """Beside this file in a source package, and two folders up in the repository."""
        here = Path(self.recipe_folder)
        return here if (here / "CMakeLists.txt").exists() else here.parents[1] / "gemm_core"

    @property
    def _archs(self) -> str:
        return _sorted_archs(str(self.options.gpu_targets))

    def set_version(self) -> None:
        project = tomllib.loads((self._upstream / "pyproject.toml").read_text())["project"]
        self.version = project["version"]

    def export_sources(self) -> None:
        leave_out = ("tests/*", "benchmarks/*", "build/*", "*__pycache__*", "patches/*", "conan*")
        leave_out += ("test_package/*",)
        copy(self, "*", self._upstream, self.export_sources_folder, excludes=leave_out)
        export_conandata_patches(self)

    def config_options(self) -> None:
        """These are defaults: what a profile or the command line says comes later."""
        prefix = rocm_prefix()
        self.options.rocm = installed_rocm()
        for library in ("rocblas", "hipblaslt"):
            setattr(self.options, library, bool(prefix and (prefix / "include" / library).is_dir()))

    def package_id(self) -> None:
        self.info.options.gpu_targets = _sorted_archs(str(self.info.options.gpu_targets))

    def validate(self) -> None:
        if (self.settings.os, self.settings.arch) != ("Linux", "x86_64"):
            raise ConanInvalidConfiguration("gemm-core is for Linux on x86-64")
        if not self.options.rocm:
            raise ConanInvalidConfiguration("no ROCm was found: set ROCM_PATH, or the option rocm")

    def validate_build(self) -> None:
        """Or the package id would name another ROCm than the binaries need."""
        if self.options.rocm != installed_rocm():
            raise ConanInvalidConfiguration(
                f"the option rocm is {self.options.rocm}, but this machine has "
                f"{installed_rocm() or 'none'}: set ROCM_PATH"
            )

    def layout(self) -> None:
        cmake_layout(self)

    def source(self) -> None:
        apply_conandata_patches(self)

    def generate(self) -> None:
        toolchain = CMakeToolchain(self)
        toolchain.cache_variables.update(
            CMAKE_HIP_ARCHITECTURES=self._archs,
            GEMM_CORE_HIP=True,
            GEMM_CORE_ROCBLAS=bool(self.options.rocblas),
            GEMM_CORE_HIPBLASLT=bool(self.options.hipblaslt),
            GEMM_CORE_CUDA=False,
            GEMM_CORE_PYTHON=bool(self.options.python),
            # The module is abi3, so one folder serves every Python.
            GEMM_CORE_PYTHON_INSTALL_DIR="python",
        )
        toolchain.generate()

    def build(self) -> None:
        cmake = CMake(self)
        cmake.configure()
        cmake.build()

    def package(self) -> None:
        CMake(self).install()
        package = Path(self.package_folder)
        copy(self, "LICENSE", self.source_folder, package / "licenses")
        # Conan generates these for each consumer.
        for folder in ("cmake", "pkgconfig"):
            rmdir(self, package / "lib" / folder)

    def package_info(self) -> None:
        self.cpp_info.libs = ["gemm_core"]
        self.cpp_info.set_property("cmake_file_name", "gemm_core")
        self.cpp_info.set_property("cmake_target_name", "gemm_core::gemm_core")
        self.cpp_info.set_property("pkg_config_name", "gemm-core")
        if self.options.python:
            self.runenv_info.prepend_path("PYTHONPATH", os.path.join(self.package_folder, "python"))


def _sorted_archs(text: str) -> str:
    """Any spelling of one list is one package."""
    return ";".join(sorted(set(re.findall(r"[^\s,;]+", text.lower()))))
