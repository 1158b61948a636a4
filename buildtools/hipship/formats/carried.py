"""A cell's settings, in the form in which a source package carries them.

They are variables, and a toolchain file, which any CMake reads whatever the packaging passes. The
file takes architectures and features from the variables, so that a rebuild can choose others.
"""

import re
from dataclasses import dataclass, replace

from hipship.base.errors import BadInputError
from hipship.formats.environment import architecture_environment, rocm_environment
from hipship.formats.interface import SOURCE, BuildContext
from hipship.sdk.sandbox import Sandbox

TOOLCHAIN = "hipship.cmake"

# These say how this machine builds, and not what is built.
_OF_THIS_RUN = re.compile(
    r"CCACHE_\w+|CMAKE_\w+_COMPILER_LAUNCHER|CMAKE_BUILD_PARALLEL_LEVEL|MAX_JOBS|SOURCE_DATE_EPOCH"
)


@dataclass(frozen=True)
class EmbeddedSettings:
    # With semicolons between them.
    archs: str
    # Those that must list the same as GPU_TARGETS, each with its separator.
    arch_variables: dict[str, str]
    # A path in these may start with SOURCE, for which the packaging has a name of its own.
    variables: dict[str, str]
    toolchain: str


def carried(build: BuildContext) -> EmbeddedSettings:
    archs = ";".join(build.archs)
    # No distro's tools have flags for HIP, which would leave kernels at -O0.
    wanted = {"HIPFLAGS": "-O2", **build.sandbox.env}
    variables = {
        name: value
        for name, value in wanted.items()
        if not _OF_THIS_RUN.fullmatch(name) and name not in ("CMAKE_ARGS", "GPU_TARGETS")
    }
    for name, value in variables.items():
        if re.search(r"[\n\r]", value):
            raise BadInputError(f"{name} has a line break, which no source package can carry")
    separators = architecture_environment(["", ""])
    following = {
        name: separators.get(name, ";")
        for name, value in variables.items()
        if value == separators.get(name, ";").join(build.archs)
    }
    fixed = {name: value for name, value in variables.items() if name not in following}
    return EmbeddedSettings(archs, following, fixed, _toolchain(build, archs))


def without_settings(sandbox: Sandbox) -> Sandbox:
    """A build that works here works from the source package alone."""
    kept = {name: value for name, value in sandbox.env.items() if _OF_THIS_RUN.fullmatch(name)}
    return replace(sandbox, env=kept)


def identifier(feature: str) -> str:
    """The name of a feature's %bcond or Conan option."""
    return re.sub(r"\W", "_", feature)


def feature_variable(feature: str) -> str:
    return f"HIPSHIP_FEATURE_{identifier(feature).upper()}"


def _toolchain(build: BuildContext, archs: str) -> str:
    features = {build.recipe.config.features[name].option: name for name in build.features}
    lines = ["# Written by hipship: defaults for CMake. The packaging's own -D flags go first."]
    for name, value in build.definitions.items():
        text = '"' + re.sub(r'([\\"$])', r"\\\1", value) + '"'
        text = text.replace(SOURCE, "$ENV{HIPSHIP_SOURCE}")
        if name in features:
            text = f'"$ENV{{{feature_variable(features[name])}}}"'
        elif value == archs:
            text = '"$ENV{GPU_TARGETS}"'
        line = f'set({name} {text} CACHE STRING "")'
        if re.fullmatch(r"CMAKE_\w+_COMPILER\w*", name) and value.startswith("/"):
            # Another distro, or a later release of this one, has its compiler elsewhere.
            line = f"if(EXISTS {text})\n  {line}\nendif()"
        lines.append(line)
    places = rocm_environment(build.toolbox.sdk)
    lines.append(f'if(EXISTS "{places["HIP_DEVICE_LIB_PATH"]}")')
    unset = (name for name in places if name not in build.settings.environment)
    lines += [*(f'  set(ENV{{{name}}} "{places[name]}")' for name in unset), "endif()"]
    return "".join(f"{line}\n" for line in lines)
