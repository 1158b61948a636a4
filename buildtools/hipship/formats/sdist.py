"""An sdist, and the wheel that is built from it alone to prove and test it."""

import os
from pathlib import Path

from hipship.base.errors import BadInputError, StepFailedError
from hipship.base.files import remove_tree
from hipship.formats.interface import BuildContext, FormatNeeds
from hipship.formats.wheel import Wheel
from hipship.recipe.loader import Recipe


class Sdist(Wheel):
    def needs(self, recipe: Recipe) -> FormatNeeds:
        if not any((recipe.project / name).exists() for name in ("pyproject.toml", "setup.py")):
            raise BadInputError(f"an sdist needs a pyproject.toml or setup.py in {recipe.project}")
        return super().needs(recipe)

    def build(self, build: BuildContext) -> list[Path]:
        # Slow to import, and a cached run needs none.
        from hipship.formats.sources import pack_sdist

        sandbox = self.sandbox(build).extended(cwd=build.project)
        sdist, unpacked = pack_sdist(build, sandbox, build.patches)
        # In the source's own place, where ccache knows the files from the wheel's build.
        project = Path(os.path.normpath(build.project_on_host))
        remove_tree(build.workspace / "source")
        project.parent.mkdir(parents=True, exist_ok=True)
        unpacked.rename(project)
        try:
            return [sdist, *super().build(build)]
        except StepFailedError as error:
            error.message = f"{sdist.name} does not build: {error.message}"
            error.remedy = (
                "If the wheel cell builds, the sdist lacks a file: have its back end add it."
            )
            raise
