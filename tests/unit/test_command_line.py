"""The command line: flags, bad input and exit statuses. Commands run in this process."""

import json
import shutil

import pytest

from hipship.formats.base import get_format
from support.command import Hipship, replace_in
from support.in_process import InProcess
from support.manifests import write_records


@pytest.fixture
def hipship(cache, recipe_file):
    return InProcess(cache.root, recipe_file.parent)


def test_matrix_lists_cells_and_says_what_is_left_out(hipship):
    result = hipship("matrix", "--json")
    assert result.json["cells"] == [
        {"id": "rocm5.7-wheel", "rocm": "5.7", "format": "wheel"},
        {"id": "rocm5.7-gfx90a", "rocm": "5.7", "arch": "gfx90a"},
        {"id": "rocm7.2-wheel", "rocm": "7.2", "format": "wheel"},
        {"id": "rocm7.2-gfx90a", "rocm": "7.2", "arch": "gfx90a"},
        {"id": "rocm7.2-gfx1201", "rocm": "7.2", "arch": "gfx1201"},
    ]
    assert "SDK 5.7 is expected to lack gfx1201" in result.stderr


def test_flags_replace_the_recipes_lists(hipship):
    flags = ["--rocm", "6.4-lt", "--arch", "GFX942", "--arch", "gfx1030,gfx942", "--format", "deb"]
    cells = hipship("matrix", "--json", *flags).cells
    assert list(cells) == ["rocm6.4-lt-deb", "rocm6.4-lt-gfx942", "rocm6.4-lt-gfx1030"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["build", "--with", "hipblast"], "feature 'hipblast'; did you mean 'hipblaslt'?"),
        (["build", "--with", "hipblaslt", "--without", "hipblaslt"], "both --with and --without"),
        (["build", "--rocm", "7,2"], "--rocm: unknown SDK '7'"),
        (["build", "--arch", ""], "--arch is empty"),
        (["test", "--format", "whl"], "did you mean 'wheel'?"),
        (["build", "--format", "deb"], "needs Debian packaging"),
        (["build", "elsewhere"], "no recipe in elsewhere"),
        (["matrix", "--arch", "gfx1201"], "--arch: the compiler of SDK 5.7"),
        (["test", "--require", "gpu"], "unknown level 'gpu'; choose from host, emulated"),
        (["test", "--cell", "rocm7.2-gfx90"], "did you mean 'rocm7.2-gfx90a'?"),
        (["test", "--shard", "0/4"], "'0/4' is not a shard"),
        (["test", "--artifacts", "source"], "no package (.whl, .deb, .rpm, .conan.tgz"),
        (["sdk", "install", "6.4lt"], "did you mean '6.4-lt'?"),
    ],
)
def test_bad_input_exits_with_2_before_any_download(hipship, cache, arguments, message):
    result = hipship(*arguments, "--json", expect=2)
    assert message in result.stderr
    assert message in result.json["error"]["message"]
    assert not (cache.root / "apt").exists()


def test_sdk_list_needs_no_sdk(hipship):
    sdks = hipship("sdk", "list", "--json").json["sdks"]
    providers = {sdk["name"]: sdk["provider"] for sdk in sdks}
    assert list(providers)[:5] == ["5.7", "6.4", "6.4-lt", "7.2", "amd-6.0"]
    some = ("7.2", "debian-13", "amd-10.1", "amd-10.1-image", "local")
    assert [providers[name] for name in some] == ["debian", "debian", "amd", "image", "local"]
    assert {sdk["rocm"] for sdk in sdks if sdk["name"] != "local"} == {None}


def test_a_missing_tool_is_reported_with_its_package(cache, recipe_file, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/setpriv").symlink_to(shutil.which("setpriv"))
    # In a process of its own, since hipship checks each tool once.
    hipship = Hipship(cache.root, recipe_file.parent)
    result = hipship("build", env={"PATH": str(tmp_path / "bin")}, expect=3)
    assert "sudo apt-get install mmdebstrap" in result.stderr


@pytest.mark.parametrize(
    ("lock", "message"),
    [
        ("<<<<<<< HEAD", "hipship.lock is damaged"),
        ('{"version": 2, "sdks": {}}', "can't read format version 2"),
        ('{"version": 1, "sdks": {"7.2": {}}}', "sdks: 7.2: root: Field required"),
    ],
)
def test_a_lock_that_cannot_be_read_is_named_and_kept(hipship, tmp_path, lock, message):
    (tmp_path / "hipship.lock").write_text(lock)
    assert message in hipship("sdk", "lock", expect=2).stderr
    assert (tmp_path / "hipship.lock").read_text() == lock


def test_a_lock_that_lacks_the_recipes_packages_is_stale(hipship, tmp_path):
    root = {"spec": {"rocm": "7.2"}, "extras": [], "suites": [], "packages": []}
    (tmp_path / "hipship.lock").write_text(json.dumps({"sdks": {"7.2": {"root": root}}}))
    assert "hipship sdk lock" in hipship("build", "--rocm", "7.2", expect=2).stderr


def test_control_characters_in_a_recipe_are_not_printed(hipship, recipe_file):
    replace_in(recipe_file, 'source = "source"', 'source = "\\u001b[2J[red]"')
    stderr = hipship("matrix", expect=2).stderr
    assert "?[2J[red]" in stderr
    assert "\x1b" not in stderr


@pytest.mark.parametrize("words", ["test --artifacts", "test --results", "report"])
def test_an_empty_path_is_not_taken_for_the_current_directory(hipship, words):
    assert "it is empty" in hipship(*words.split(), "", expect=2).stderr


def test_a_formats_suffix_does_not_claim_anothers_source_package(hipship, tmp_path, monkeypatch):
    monkeypatch.setattr(type(get_format("conan")), "suffixes", (".tar.gz",))
    sdist = tmp_path / "demo-1.tar.gz"
    sdist.touch()
    write_records(sdist, "rocm7.2-sdist")
    assert "there is no package" in hipship("test", "--artifacts", str(sdist), expect=2).stderr


@pytest.mark.parametrize("command", ["test", "report"])
def test_the_usage_line_brackets_an_argument_once(hipship, command):
    assert "[[" not in hipship(command, "--help").stdout


def test_json_after_two_dashes_belongs_to_the_command(hipship):
    assert hipship("sdk", "run", "9.9", "--", "tool", "--json", expect=2).stdout == ""
