"""Checks of the manual that `make docs` does not make."""

import json
import re
import runpy
import tomllib

import pytest
from markdown.extensions.toc import slugify

from support.command import REPOSITORY
from support.recipes import hipship_in

REFERENCE = REPOSITORY / "docs/reference"


def test_the_command_reference_is_up_to_date(capsys):
    runpy.run_path(str(REPOSITORY / "docs/generate_commands.py"), run_name="__main__")
    assert (REFERENCE / "commands.md").read_text() == capsys.readouterr().out, "make generated"


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{key}" = {as_toml(item)}' for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_toml, value)) + "]"
    return json.dumps(value)


@pytest.mark.parametrize("pages", [["builds.md"], ["matrix.md", "wheels.md"]], ids=" ".join)
def test_the_examples_of_the_reference_make_one_valid_recipe(tmp_path, pages):
    table = {"package": {"name": "demo"}, "matrix": {"archs": "gfx90a"}}
    text = "".join((REFERENCE / page).read_text() for page in pages)
    for block in re.findall(r"```toml\n(.*?)```", text, re.S):
        for key, value in tomllib.loads(block).items():
            table[key] = table.get(key, {}) | value if isinstance(value, dict) else value
    assert table["build"]
    lines = [f"{key} = {as_toml(value)}\n" for key, value in table.items()]
    (tmp_path / "hipship.toml").write_text("".join(lines))
    (tmp_path / "mi300.tuning").touch()
    assert hipship_in(tmp_path)("matrix", "--json", env={"HIPSHIP_OFFLINE": "1"}).cells


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md"])
def test_the_links_of_the_pages_outside_the_site_lead_somewhere(name):
    links = re.findall(r"\]\(([^)#]*)#?([^)]*)\)", (REPOSITORY / name).read_text())
    assert links
    for path, anchor in links:
        headings = re.findall(r"(?m)^#+ (.*)", (REPOSITORY / (path or name)).read_text())
        assert anchor in ["", *(slugify(heading, "-") for heading in headings)], path
