import pytest

from hipship.ci.jobs import plan_jobs
from hipship.config.cells import Variant
from hipship.config.loader import load_recipe
from hipship.plan.plan import forecasts
from hipship.plan.selection import select
from hipship.testing.selection import choose
from hipship.util.errors import BadInputError

RECIPE = """\
package.name = "demo"
build.indexes.torch = "https://index.invalid/rocm{rocm}"
[matrix]
rocm = "7.2"
archs = "gfx90a"
formats = ["wheel", "deb"]
"""


@pytest.fixture
def selecting(tmp_path):
    def selection(text, **flags):
        (tmp_path / "hipship.toml").write_text(RECIPE + text)
        return select(load_recipe(tmp_path / "hipship.toml"), **flags)

    return selection


def builds(selection):
    targets = forecasts("7.2", selection)
    return [
        each.cell_id(name).removeprefix("rocm7.2-") for each in targets for name in each.formats
    ]


def trials(selection, **options):
    return [cell.id.removeprefix("rocm7.2-") for cell in choose(selection, **options).cells]


def test_python_and_torch_multiply_wheels_and_own_axes_every_format(selecting):
    selection = selecting("python = [3.9, 3.10]\ntorch = 2.9\naxes.bits = [32, 64]")
    assert sorted(builds(selection)) == [
        *("deb-bits_32", "deb-bits_64"),
        *("wheel-py3.10-torch2.9-bits_32", "wheel-py3.10-torch2.9-bits_64"),
        *("wheel-py3.9-torch2.9-bits_32", "wheel-py3.9-torch2.9-bits_64"),
    ]
    assert trials(selection, patterns=["*-py3.9-*"]) == [
        *("gfx90a-py3.9-torch2.9-bits_32", "gfx90a-py3.9-torch2.9-bits_64")
    ]
    assert len(trials(selection, patterns=["rocm7.2-gfx90a"])) == 4


def test_without_a_wheel_python_makes_no_cells(selecting):
    selection = selecting('python = "3.11 3.12"', formats=["deb"])
    assert (builds(selection), trials(selection)) == (["deb"], ["gfx90a"])


@pytest.mark.parametrize("pattern", ["*-py3.11-torch2.9", "rocm7.2-wheel-py3.11-*2.9"])
def test_a_combination_can_be_excluded(selecting, pattern):
    selection = selecting(f'python = "3.11 3.12"\ntorch = "2.9"\nexclude = "{pattern}"')
    assert builds(selection) == ["wheel-py3.12-torch2.9", "deb"]
    assert trials(selection) == ["gfx90a-py3.12-torch2.9"]


def test_a_flag_replaces_one_axis(selecting):
    selection = selecting(
        'torch = "2.8 2.9"', formats=["wheel"], axes=["python = 3.13", "torch=2.7"]
    )
    assert builds(selection) == ["wheel-py3.13-torch2.7"]


def test_a_pipeline_expects_every_variant(selecting):
    selection = selecting('python = "3.11 3.12"\n[ci.runners]\ngfx90a = "mi210"')
    jobs = plan_jobs(selection, None)
    assert sorted(jobs.expected.builds) == [
        *("rocm7.2-deb", "rocm7.2-wheel-py3.11", "rocm7.2-wheel-py3.12")
    ]
    assert jobs.tests[0].flags[-2:] == [f"--cell=rocm7.2-gfx90a-py{v}" for v in ("3.11", "3.12")]


@pytest.mark.parametrize(
    "start", ["rocm6.4-lt-wheel", "rocmmy_sdk-gfx90a:xnack-", "rocm7.2-gfx11-generic"]
)
@pytest.mark.parametrize(
    "axes", [{}, {"python": "3.10"}, {"torch": "2.9.0rc1", "py3": "a_b.c", "torch2": "1"}]
)
def test_an_identifier_gives_its_variant_back(start, axes):
    assert Variant.of_cell(start + Variant(tuple(axes.items())).suffix).axes == axes


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ('python = "cp312"', [], "matrix.python: 'cp312' is not a Python version"),
        ('axes.python = "3.12"', [], "the name python is taken"),
        ('axes.mpi = "open/mpi"', [], "'open/mpi' is not a word"),
        ('axes.mpi = "open_"', [], "'open_' can't be in a version"),
        ('axes.mpi = "a"', ["mpi=4..1"], "'4..1' can't be in a version"),
        ('axes.mpi = "Open_4 open.04"', [], "would give wheels the same version"),
        ("axes.mpi = []", [], "matrix.axes.mpi: give at least one"),
        ("".join(f'axes.a{n} = "x y"\n' for n in range(40)), [], "the limit is 256"),
        ('python = "3.12"\nexclude = "*-py3.21"', [], "matches no cell"),
        ('axes.mpi = "a"', ["mip=a"], "unknown axis 'mip'; did you mean 'mpi'"),
        ("", ["3.12"], "is not NAME=VALUE"),
    ],
)
def test_a_mistake_is_named(selecting, text, flags, message):
    with pytest.raises(BadInputError, match=message):
        selecting(text, axes=flags)
