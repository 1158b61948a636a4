"""Finding, reading and validating a recipe, and its published schema."""

import json
import re
import tomllib

import jsonschema
import pytest

from hipship.config.loader import load_recipe
from support.command import REPOSITORY, replace_in
from support.recipes import hipship_in, refusal


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    return hipship_in(tmp_path_factory.mktemp("schema"))("schema").json


@pytest.mark.parametrize(
    ("old", "new", "key", "hint"),
    [
        ("archs =", "arch =", "matrix.arch", "did you mean 'archs'?"),
        ("[matrix]", "[matirx]", "matirx", "did you mean 'matrix'?"),
        ("gfx90a", "gfx9Oa", "matrix.archs", "did you mean 'gfx90a'?"),
        ('"7.2"]', '"7.3"]', "matrix.rocm", "did you mean '7.2'?"),
        ('"7.2"]', '"6.4lt"]', "matrix.rocm", "did you mean '6.4-lt'?"),
        ("[matrix]", '[matrix]\nformats = ["whel"]', "matrix.formats", "did you mean 'wheel'?"),
        ("links", "link", "features.hipblaslt.proof.link", "did you mean 'links'?"),
        ("needs =", 'mode = "atuo"\nneeds =', "features.hipblaslt.mode", "did you mean 'auto'?"),
        ('source = "source"', 'source = "sorce"', "package.source", "did you mean 'source'?"),
        ('source = "source"', 'source = "~nobody9/x"', "package.source", "is not a directory"),
        ("[matrix]", '[sdk.7.1]\nrocm = "7.1"\n[matrix]', "sdk.7.1", '[sdk."7.1"]'),
        ("[matrix]", '[sdk."7.1"]\nrcom = "7.1"\n[matrix]', 'sdk."7.1".rcom', "mean 'rocm'?"),
        ("[matrix]", "[build]\nsource_date_epoch = 1\n[matrix]", "build.source_date_epoch", "-"),
        ('name = "demo"', "", "package.name", "required"),
        ('"demo"', '"a b"', "package.name", "'a b' is not a name"),
        ("DEMO_HIPBLASLT", "X=1 -DY", "features.hipblaslt.option", "is not a CMake name"),
        ('["gfx90a", "gfx1201"]', "[]", "matrix.archs", "at least one"),
        ('["gfx90a", "gfx1201"]', "942", "matrix.archs", "expected a list"),
        ('{ links = "libhipblaslt.so" }', "{}", "features.hipblaslt.proof", "at least one of"),
        ("[matrix]", '[test]\nrequires = ["--index-url=x"]\n[matrix]', "test.requires", "Expected"),
    ],
)
def test_a_mistake_gets_the_file_the_key_and_a_hint(recipe_file, old, new, key, hint):
    replace_in(recipe_file, old, new)
    message = refusal(recipe_file.parent, "matrix")
    assert message.startswith(f"{recipe_file}: {key}: ")
    assert hint in message


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: ("# café\n" + text).encode("cp1252"),
        lambda text: text.replace('["5.7", "7.2"]', "[5.7, 7.2]").encode(),
        lambda text: text.replace('["5.7", "7.2"]', '"rocm5.7, 7.2"').encode(),
        lambda text: text.replace('["gfx90a", "gfx1201"]', '"GFX90A;gfx1201"').encode(),
    ],
)
def test_a_recipe_as_people_save_it_reads_the_same(recipe_file, save):
    recipe_file.write_bytes(save(recipe_file.read_text()))
    sdks = hipship_in(recipe_file.parent)("matrix", "--json").json["sdks"]
    assert [(sdk["name"], sdk["archs"], sdk["left_out"]) for sdk in sdks] == [
        ("5.7", ["gfx90a"], ["gfx1201"]),
        ("7.2", ["gfx90a", "gfx1201"], []),
    ]


def test_an_unquoted_version_keeps_its_zero(recipe_file):
    replace_in(recipe_file, "[matrix]", "[sdk.next]\nrocm = 7.10\n[matrix]")
    assert load_recipe(recipe_file).sdks["next"].rocm == "7.10"


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"[package]\nname = demo\n", "line 2.*name = demo"),
        (b"version = 2\n", "format 2 is newer"),
        (b"a = " + b"[" * 5000, "nested too deeply|not valid TOML"),
        (b"#" * (17 << 20), "limit of 16 MiB"),
    ],
    ids=["syntax", "version", "depth", "size"],
)
def test_refuses_what_it_cannot_read(recipe_file, contents, message):
    recipe_file.write_bytes(contents)
    assert re.search(message, refusal(recipe_file.parent, "matrix"))


def test_reads_a_recipe_in_pyproject(tmp_path):
    file = tmp_path / "pyproject.toml"
    file.write_text('[tool.hipship]\npackage.name = "demo"\nmatrix.archs = "gfx942"\n')
    assert "rocm7.2-gfx942" in hipship_in(tmp_path)("matrix", tmp_path, "--json").cells
    assert load_recipe(file).source == tmp_path
    replace_in(file, "archs", "arcs")
    assert "pyproject.toml: tool.hipship.matrix.arcs: " in refusal(tmp_path, "matrix", file)


def test_the_default_is_the_only_recipe_under_recipes(tmp_path):
    assert "no recipe in" in refusal(tmp_path, "matrix")
    for name in ("one", "two"):
        (tmp_path / "recipes" / name).mkdir(parents=True)
    (tmp_path / "recipes/one/hipship.toml").touch()
    # The mistakes of the empty recipe show which file was read.
    assert refusal(tmp_path, "matrix").startswith(f"{tmp_path}/recipes/one/hipship.toml: package: ")
    (tmp_path / "recipes/two/hipship.toml").touch()
    assert "several recipes: recipes/one, recipes/two" in refusal(tmp_path, "matrix")


def test_the_published_schema_is_the_models(schema):
    published = json.loads((REPOSITORY / "docs/hipship.schema.json").read_text())
    assert published == schema, "run: make generated"


def test_the_published_reference_is_the_models_and_has_every_key(tmp_path, schema):
    published = (REPOSITORY / "docs/reference/recipe.md").read_text()
    assert published == hipship_in(tmp_path)("schema", "--markdown").stdout, "run: make generated"
    tables = schema["$defs"].values()
    keys = {key for table in tables for key in table.get("properties", ())}
    assert [key for key in keys if f"\n| `{key}` | " not in published] == []


def test_the_schema_takes_our_recipe_and_refuses_a_mistyped_key(schema):
    recipe = tomllib.loads((REPOSITORY / "recipes/gemm-core/hipship.toml").read_text())
    jsonschema.validate(recipe, schema)
    recipe["matrix"]["format"] = ["deb"]
    with pytest.raises(jsonschema.ValidationError, match="'format' was unexpected"):
        jsonschema.validate(recipe, schema)
