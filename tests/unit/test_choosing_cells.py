"""Which cells the matrix's rules, tiers, flags and shards choose."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hipship.config.loader import load_recipe
from hipship.plan.selection import select
from hipship.testing.selection import choose
from support.command import replace_in
from support.recipes import hipship_in, refusal

RULES = """formats = "wheel deb"
include = ["rocm6.4-lt-gfx1100", "cuda13-sm_90"]
exclude = ["rocm7.2-gfx9*", "ROCM5.7-deb"]
[tiers.quick]
cells = "rocm7.2-*"
formats = "deb"
[features"""


@pytest.fixture
def recipe(recipe_file):
    replace_in(recipe_file, "[features", RULES)
    return recipe_file


def cells_by_sdk(recipe, flags=""):
    """Return each SDK's formats and architectures, as `hipship matrix` lists them."""
    found = {}
    for cell in hipship_in(recipe.parent)("matrix", recipe, "--json", *flags.split()).json["cells"]:
        found.setdefault(cell["rocm"], []).append(cell.get("format") or cell["arch"])
    return found


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", ["10.0"]),
        ("--rocm=7.2", []),
        ("--only=7.2", []),
        ("--rocm=7.2 --format=rpm", ["7.2"]),
        ("--format=rpm", ["10.0", "7.2"]),
    ],
)
def test_only_the_newest_rocm_gets_some_formats_unless_a_flag_names_them(tmp_path, flags, expected):
    recipe = tmp_path / "hipship.toml"
    recipe.write_text(
        'package.name = "demo"\nsdk."10.0".rocm = "10.0"\n[matrix]\nrocm = "10.0 7.2"\n'
        'archs = "gfx90a"\nformats = "wheel rpm"\nnewest-only = "RPM"'
    )
    assert [sdk for sdk, own in cells_by_sdk(recipe, flags).items() if "rpm" in own] == expected


def test_rules_add_and_remove_cells(recipe):
    assert cells_by_sdk(recipe) == {
        "5.7": ["wheel", "gfx90a"],
        "7.2": ["wheel", "deb", "gfx1201"],
        "6.4-lt": ["wheel", "deb", "gfx1100"],
        "cuda13": ["wheel", "sm90"],
    }


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--tier=quick", {"7.2": ["deb", "gfx1201"]}),
        ("--arch=gfx90a", {"5.7": ["wheel", "gfx90a"]}),
        ("--arch=gfx90a --rocm=7.2", {"7.2": ["wheel", "deb", "gfx90a"]}),
        ("--cuda=13", {"cuda13": ["wheel", "sm90"]}),
        (
            "--rocm=5.7 --cuda=13 --format=universal",
            {"5.7": ["gfx90a"], "universal": ["universal"]},
        ),
        ("--only=6.4-lt", {"6.4-lt": ["wheel", "deb", "gfx1100"]}),
    ],
)
def test_flags_and_tiers_narrow_the_matrix(recipe, flags, expected):
    assert cells_by_sdk(recipe, flags) == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--tier=quik", "did you mean 'quick'"),
        ("--arch=sm80", "no SDK is for sm80"),
        ("--cuda=12", "no architecture is for SDK cuda12"),
        ("--tier=quick --rocm=5.7", "no cell is left"),
    ],
)
def test_flags_that_leave_nothing_are_refused(recipe, flags, message):
    assert re.search(message, refusal(recipe.parent, "matrix", *flags.split()))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[test.known-failures]]\ncells = "rocm7.2-gfx9a0"\nreason = "x"', "matches no cell; did"),
        ('[[test.known-failures]]\ncells = "*"\nreasons = "x"', "did you mean 'reason'"),
        ('[[test.expect]]\ncells = "*"\nshows = "x"', "there is no test.describe"),
        ('[test]\ntimeout = "soon"', "'soon' is not a time"),
        ('[test]\ncommand = "HSA_OVERRIDE_GFX_VERSION=11.0.0 pytest"', "another architecture"),
        ('[tiers.a]\ncommand = "HSA_OVERRIDE_GFX_VERSION_1=9.0.0 x"', "another architecture"),
        ('[tiers.a]\ncells = "gfx90a"', "tiers.a.cells: 'gfx90a' matches no cell"),
        ('[ci.runners]\ngfx924 = "x"', "did you mean 'gfx942'"),
        ('[ci.runners]\ngfx942 = { label = "x" }', "did you mean 'labels'"),
        ('[ci.runners]\ngfx942 = { on = "locale" }', "did you mean 'local'"),
        ('[slurm.archs]\n"mi3*" = {}', "matches no architecture"),
    ],
)
def test_a_rule_that_would_do_nothing_is_a_mistake(recipe_file, text, message):
    recipe_file.write_text(f"{recipe_file.read_text()}\n{text}")
    assert re.search(message, refusal(recipe_file.parent, "matrix"))


@pytest.mark.parametrize(
    ("written", "seconds"), [("90", 90), ('"45 min"', 2700), ('"1H30m"', 5400)]
)
def test_a_time_limit_can_be_written_in_several_ways(recipe_file, written, seconds):
    recipe_file.write_text(f"{recipe_file.read_text()}\n[test]\ntimeout = {written}")
    assert load_recipe(recipe_file).config.test.timeout == seconds


@given(st.integers(1, 20), st.permutations(["gfx1201", "gfx90a", "gfx942", "gfx950", "gfx1100"]))
def test_shards_take_each_cell_once_and_are_even(tmp_path_factory, count, archs):
    file = tmp_path_factory.getbasetemp() / "shards.toml"
    file.write_text(f'package.name = "a"\nmatrix.archs = {archs}')
    selection = select(load_recipe(file))
    shards = [choose(selection, shard=f"{number + 1}/{count}") for number in range(count)]
    assert [cell for shard in shards for cell in shard.cells] == choose(selection).cells
    sizes = [len(shard.planned) for shard in shards]
    assert max(sizes) - min(sizes) <= 1
    assert {len(shard.planned) + len(shard.elsewhere) for shard in shards} == {13}


def test_patterns_choose_and_skip(recipe):
    chosen = choose(select(load_recipe(recipe)), patterns=["rocm*"], skip=["*-gfx1201"])
    assert list(map(str, chosen.cells)) == ["rocm5.7-gfx90a", "rocm6.4-lt-gfx1100"]


def test_a_cell_with_no_runner_is_built_only_and_never_queued(recipe_file):
    runners = '[ci.runners]\n"gfx12*" = "radeon"\nsm90 = "h100"\n[features'
    replace_in(recipe_file, "[features", RULES.replace("[features", runners))
    jobs = hipship_in(recipe_file.parent)("ci", "plan", "--json").json
    assert [(job["name"], *job["labels"]) for job in jobs["builds"] + jobs["tests"]] == [
        *[("rocm5.7",), ("rocm7.2",), ("rocm6.4-lt",), ("cuda13", "h100")],
        *[("rocm7.2-gfx1201", "radeon"), ("cuda13-sm90", "h100")],
    ]
    assert "--require=hardware" in jobs["tests"][0]["flags"]
    assert jobs["built_only"] == ["rocm5.7-gfx90a", "rocm6.4-lt-gfx1100"]
