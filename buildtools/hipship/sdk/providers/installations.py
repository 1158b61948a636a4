"""Which of a system's ROCms an SDK means, and the variables that point a build at it."""

from collections.abc import Callable, Mapping
from pathlib import Path

from hipship.config.sdks import SdkSpec
from hipship.rocm.detect import NAMING_VARIABLES, find_installations
from hipship.rocm.installation import Installation
from hipship.util.errors import NotOnMachineError

SYSTEM_PREFIXES = ("/usr", "/usr/local")


def choose_rocm(
    name: str,
    spec: SdkSpec,
    environ: Mapping[str, str],
    root: Path,
    place: str,
    builds: bool = True,
) -> tuple[Installation, list[Installation]]:
    """The one, and the others. One that is named never gives way to another."""
    variable = next((each for each in NAMING_VARIABLES if environ.get(each, "").strip()), "")
    every = find_installations(environ, root)
    if spec.path:
        named = find_installations({"ROCM_PATH": spec.path}, root)
        candidates = [each.installation for each in named if each.source == "ROCM_PATH"]
        place = spec.path
    elif variable and not spec.rocm:
        candidates = [each.installation for each in every if each.source == variable]
        place = f"{environ[variable]}, which {variable} names"
    else:
        candidates = [each.installation for each in every]
    fitting = [each for each in candidates if spec.rocm in ("", each.version())]
    if not fitting:
        others = "".join(f"; {_in_words(each.installation)}" for each in every)
        raise NotOnMachineError(
            f"SDK {name}: there is no {f'ROCm {spec.rocm}'.strip()} in {place}{others}",
            "Name its prefix in ROCM_PATH, or in the SDK's `path`. `hipship sdk detect` lists all.",
        )
    chosen = next((each for each in fitting if not each.lacks()), fitting[0])
    if builds and chosen.lacks():
        raise NotOnMachineError(
            f"SDK {name} can't build: {_in_words(chosen)}, and lacks {', '.join(chosen.lacks())}",
            "Install ROCm's development packages, or name another prefix in ROCM_PATH.",
        )
    own = set(chosen.prefixes)
    return chosen, [each.installation for each in every if each.installation.prefix not in own]


def require_tools(name: str, has: Callable[[str], bool], remedy: str) -> None:
    tools = {"cmake": has("cmake"), "ninja or make": has("ninja") or has("make")}
    if missing := [tool for tool, is_there in tools.items() if not is_there]:
        raise NotOnMachineError(
            f"SDK {name} can't build: it lacks {', and '.join(missing)}", remedy
        )


def inside(installation: Installation, path: Path) -> str:
    return f"/{path.relative_to(installation.root)}"


def _in_words(installation: Installation) -> str:
    version = installation.version() or "of an unknown version"
    return f"ROCm {version} is in {inside(installation, installation.prefix)}"


def variables_of(
    installation: Installation, environ: Mapping[str, str], *, is_alone: bool
) -> dict[str, str]:
    """Clang, hipcc and CMake would each take /opt/rocm unless they are told."""
    prefix = inside(installation, installation.prefix)
    env = {**dict.fromkeys(NAMING_VARIABLES, prefix), "HIP_PLATFORM": "amd"}
    if installation.llvm and installation.device_libraries:
        env["HIP_CLANG_PATH"] = f"{inside(installation, installation.llvm)}/bin"
        env["HIPCXX"] = f"{env['HIP_CLANG_PATH']}/clang++"
        env["HIP_DEVICE_LIB_PATH"] = inside(installation, installation.device_libraries)
    # A system's prefix is searched anyway, and must not come before what the user has chosen.
    is_own = prefix not in SYSTEM_PREFIXES
    wanted = {
        "PATH": installation.matching("bin") if is_own else [],
        "LD_LIBRARY_PATH": []
        if is_alone and prefix == "/usr"
        else installation.library_directories,
        "CMAKE_PREFIX_PATH": installation.prefixes if is_own else [],
    }
    for variable, directories in wanted.items():
        present = list(filter(None, environ.get(variable, "").split(":")))
        added = [inside(installation, directory) for directory in directories]
        added = [each for each in added if each not in present]
        if path := [*added, *present] if is_own else [*present, *added]:
            env[variable] = ":".join(path)
    return env
