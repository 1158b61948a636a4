"""--with and --without lift only the expectations that they make impossible."""

import re
import shutil
from pathlib import Path

import pytest

from support.command import Hipship, replace_in

FEATURES = """
[tool.hipship.features.lacking]
option = "SCALE_LACKING"
needs = "hipblaslt"
proof = { symbol = "scale_lacking" }

[tool.hipship.features.overridden]
option = "SCALE_OVERRIDDEN"
proof = { symbol = "scale_overridden" }

[[tool.hipship.overrides]]
rocm = "<6"
features.overridden = "off"
"""
EXPECT = """
expect = [
    {cells = "*", shows = "banner"},
    {cells = "*", shows = "colours", needs = "banner"},
    {cells = "*", shows = "other"},
    {cells = "*", shows = "lacking"},
    {cells = "*", shows = "overridden"},
]
"""


@pytest.fixture(scope="module")
def project(new_cache, tmp_path_factory):
    directory = tmp_path_factory.mktemp("expectations") / "scale"
    shutil.copytree(Path(__file__).parent / "projects/scale", directory)
    with (directory / "pyproject.toml").open("a") as recipe:
        recipe.write(EXPECT + FEATURES)
    return Hipship(new_cache(), directory)


@pytest.fixture(scope="module")
def built_without(project):
    return project("test", "--without=banner,lacking,overridden", "--json", expect=1)


def unmet(result):
    return re.findall(r"should show '(\w+)'", result.cells["rocm5.7-gfx90a"]["reason"])


def test_without_lifts_what_needs_a_feature_that_was_on_and_says_so(built_without):
    assert unmet(built_without) == ["other", "lacking", "overridden"]
    for text in (built_without.stderr, built_without.cells["rocm5.7-gfx90a"]["reason"]):
        assert "with --without banner, it need not show 'colours'" in text


@pytest.mark.usefixtures("built_without")
def test_prebuilt_artifacts_must_show_all_unless_a_flag_says_how_they_were_built(project):
    flags = ["test", "--artifacts=dist", "--json"]
    assert len(unmet(project(*flags, expect=1))) == 5
    result = project(*flags, "--without=banner,overridden", expect=1)
    assert unmet(result) == ["other", "lacking", "overridden"]
    assert "--with banner can't change" in project(*flags, "--with=banner", expect=2).stderr


def test_a_feature_that_with_turns_on_is_no_fallback(hipship):
    recipe = hipship.cwd / "pyproject.toml"
    replace_in(recipe, 'option = "SCALE_BANNER"', 'option = "SCALE_BANNER"\nmode = "off"')
    replace_in(recipe, 'about {arch}"', 'banner"\nexpect = [{cells = "*", shows = "plain"}]')
    assert "it need not show 'plain'" in hipship("test", "--with=banner").stderr
    refusal = hipship("test", "--artifacts=dist", "--without=banner", expect=2).stderr
    assert "--without banner can't change" in refusal
    replace_in(recipe, "echo banner", "echo slow")
    result = hipship("test", "--artifacts=dist", "--with=banner", "--json", expect=1)
    assert unmet(result) == ["plain"]


def test_a_mistyped_feature_in_needs_is_refused(prebuilt):
    prebuilt.write(more='describe = "true"\nexpect = [{cells = "*", shows = "x", needs = "lt"}]')
    assert "test.expect.needs: unknown feature 'lt'" in prebuilt.run(expect=2).stderr


def test_a_format_that_a_flag_names_must_be_among_the_artifacts(prebuilt):
    prebuilt.write()
    assert "has no wheel for rocm5.7" in prebuilt.run("--format=deb,wheel", expect=2).stderr
