import pytest
from hypothesis import given
from hypothesis import strategies as st

from hipship.ci.jobs import plan_jobs
from hipship.config.loader import Recipe, load_recipe
from hipship.config.model import RecipeFile
from hipship.plan.selection import select
from hipship.testing.selection import choose
from hipship.util.errors import BadInputError
from support.command import replace_in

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
    return load_recipe(recipe_file)


def parts(recipe, **flags):
    return {name: [*p.archs, *p.formats] for name, p in select(recipe, **flags).parts.items()}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, ["10.0"]),
        ({"rocm": ["7.2"]}, []),
        ({"only": ["7.2"]}, []),
        ({"rocm": ["7.2"], "formats": ["rpm"]}, ["7.2"]),
        ({"formats": ["rpm"]}, ["10.0", "7.2"]),
    ],
)
def test_only_the_newest_rocm_gets_some_formats_unless_a_flag_names_them(tmp_path, flags, expected):
    matrix = {"rocm": "10.0 7.2", "archs": "gfx90a", "formats": "wheel rpm", "newest-only": "RPM"}
    config = {"package": {"name": "demo"}, "matrix": matrix, "sdk": {"10.0": {"rocm": "10.0"}}}
    recipe = Recipe(tmp_path / "hipship.toml", RecipeFile.model_validate(config))
    assert [name for name, cells in parts(recipe, **flags).items() if "rpm" in cells] == expected


def test_rules_add_and_remove_cells(recipe):
    assert parts(recipe) == {
        "5.7": ["gfx90a", "gfx1201", "wheel"],
        "7.2": ["gfx1201", "wheel", "deb"],
        "6.4-lt": ["gfx1100", "wheel", "deb"],
        "cuda13": ["sm90", "wheel"],
    }


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"tier": "quick"}, {"7.2": ["gfx1201", "deb"]}),
        ({"arch": ["gfx90a"]}, {"5.7": ["gfx90a", "wheel"]}),
        ({"arch": ["gfx90a"], "rocm": ["7.2"]}, {"7.2": ["gfx90a", "wheel", "deb"]}),
        ({"cuda": ["13"]}, {"cuda13": ["sm90", "wheel"]}),
        ({"only": ["6.4-lt"]}, {"6.4-lt": ["gfx1100", "wheel", "deb"]}),
    ],
)
def test_flags_and_tiers_narrow_them(recipe, flags, expected):
    assert parts(recipe, **flags) == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"tier": "quik"}, "did you mean 'quick'"),
        ({"arch": ["sm80"]}, "no SDK is for sm80"),
        ({"cuda": ["12"]}, "no architecture is for SDK cuda12"),
        ({"tier": "quick", "rocm": ["5.7"]}, "no cell is left"),
    ],
)
def test_flags_that_leave_nothing_are_refused(recipe, flags, message):
    with pytest.raises(BadInputError, match=message):
        select(recipe, **flags)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[test.known-failures]]\ncells = "rocm7.2-gfx9a0"\nreason = "x"', "matches no cell; did"),
        ('[[test.known-failures]]\ncells = "*"\nreasons = "x"', "did you mean 'reason'"),
        ('[[test.expect]]\ncells = "*"\nshows = "x"', "there is no test.describe"),
        ('[test]\ntimeout = "soon"', "'soon' is no time"),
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
    with pytest.raises(BadInputError, match=message):
        load_recipe(recipe_file)


@pytest.mark.parametrize(
    ("written", "seconds"), [("90", 90), ('"45 min"', 2700), ('"1H30m"', 5400)]
)
def test_a_time_limit_as_people_write_it(recipe_file, written, seconds):
    recipe_file.write_text(f"{recipe_file.read_text()}\n[test]\ntimeout = {written}")
    assert load_recipe(recipe_file).config.test.timeout == seconds


@given(st.integers(1, 20), st.permutations(["gfx1201", "gfx90a", "gfx942", "gfx950", "gfx1100"]))
def test_shards_take_each_cell_once_and_are_even(count, archs):
    config = RecipeFile.model_validate({"package": {"name": "a"}, "matrix": {"archs": archs}})
    selection = select(Recipe(None, config))
    shards = [choose(selection, shard=f"{number + 1}/{count}") for number in range(count)]
    assert [cell for shard in shards for cell in shard.cells] == choose(selection).cells
    sizes = [len(shard.planned) for shard in shards]
    assert max(sizes) - min(sizes) <= 1
    assert {len(shard.planned) + len(shard.elsewhere) for shard in shards} == {13}


def test_patterns_choose_and_skip(recipe):
    choice = choose(select(recipe), patterns=["rocm*"], skip=["*-gfx1201"])
    assert [cell.id for cell in choice.cells] == ["rocm5.7-gfx90a", "rocm6.4-lt-gfx1100"]


def test_a_cell_with_no_runner_is_built_only_and_never_queued(recipe_file):
    runners = '[ci.runners]\n"gfx12*" = "radeon"\nsm90 = "h100"\n[features'
    replace_in(recipe_file, "[features", RULES.replace("[features", runners))
    jobs = plan_jobs(select(load_recipe(recipe_file)), None)
    assert [(job.name, *job.labels) for job in jobs.builds + jobs.tests] == [
        *[("rocm5.7",), ("rocm7.2",), ("rocm6.4-lt",), ("cuda13", "h100")],
        *[("rocm7.2-gfx1201", "radeon"), ("cuda13-sm90", "h100")],
    ]
    assert "--require=hardware" in jobs.tests[0].flags
    assert [cell.id for cell in jobs.expected.built_only] == [
        "rocm5.7-gfx90a",
        "rocm6.4-lt-gfx1100",
    ]
