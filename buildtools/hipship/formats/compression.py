"""Compressing GPU code, where the SDK's compiler can."""

from hipship.formats.interface import BuildContext
from hipship.sdk.probe import why_no_option

_OPTION = "--offload-compress"


def compression_flags(build: BuildContext) -> list[str]:
    toolbox, is_wanted = build.toolbox, build.recipe.config.wheel.compress
    if not is_wanted or why_no_option(toolbox.cache, toolbox.sdk, build.archs[0], _OPTION):
        return []
    # CMake also links with these flags, and a project may turn the warning into an error.
    return ["--start-no-unused-arguments", _OPTION, "--end-no-unused-arguments"]
