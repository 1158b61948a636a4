"""The Python packages that a cell takes, for its build and for its tests."""

from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hipship.formats.interface import FormatNeeds
from hipship.formats.pyproject import requirements_of
from hipship.recipe.loader import Recipe
from hipship.recipe.settings import BuildSettings, CellFacts, settings_for
from hipship.sdk.lock import WheelRequest


def build_requirements(recipe: Recipe, needs: FormatNeeds, facts: CellFacts) -> WheelRequest:
    settings = settings_for(recipe.config, facts)
    return _request(recipe, [*needs.python, *settings.requires], settings)


def runtime_requirements(recipe: Recipe, facts: CellFacts) -> WheelRequest:
    """What the project and its tests need."""
    own = requirements_of(recipe, "project", "dependencies")
    requires = [*own, *recipe.config.test.requires]
    return _request(recipe, requires, settings_for(recipe.config, facts))


def _request(recipe: Recipe, requires: Sequence[str], settings: BuildSettings) -> WheelRequest:
    requires = sorted({*requires, *settings.pins})
    names = {canonicalize_name(Requirement(text).name) for text in requires}
    indexes = {name: url for name, url in sorted(settings.indexes.items()) if name in names}
    others = {name: url for name, url in sorted(settings.indexes.items()) if name not in names}
    return WheelRequest(
        requires=requires,
        python=settings.python,
        indexes=indexes,
        indexes_of_others=others,
        is_python_extra=settings.python not in (None, *recipe.config.matrix.python),
    )
