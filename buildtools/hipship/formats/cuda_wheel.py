"""A CUDA cell's wheel. It is for tests on machines like this one, and is no manylinux wheel."""

from pathlib import Path

from hipship.base.network import require_network
from hipship.formats.commands import run_commands
from hipship.formats.environment import cmake_script
from hipship.formats.interface import WORKSPACE, BuildContext, FormatNeeds
from hipship.formats.wheel import Wheel
from hipship.recipe.loader import Recipe
from hipship.sdk.installed import PIP_ANYWHERE
from hipship.sdk.sandbox import Sandbox
from hipship.sdk.wheelhouse import with_wheels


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
        from hipship.formats.retag import retag  # Slow to import.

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
