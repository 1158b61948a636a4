"""Checks of the manual that `make docs` does not make."""

import re
import runpy
import tomllib

import pytest
from markdown.extensions.toc import slugify

from hipship.config.model import RecipeFile
from hipship.config.validation import check_rules
from support.command import REPOSITORY

REFERENCE = REPOSITORY / "docs/reference"


def test_the_command_reference_is_up_to_date(capsys):
    runpy.run_path(str(REPOSITORY / "docs/generate_commands.py"), run_name="__main__")
    assert (REFERENCE / "commands.md").read_text() == capsys.readouterr().out, "make generated"


@pytest.mark.parametrize("pages", [["builds.md"], ["matrix.md", "wheels.md"]], ids=" ".join)
def test_the_examples_of_the_reference_make_one_valid_recipe(pages):
    table = {"package": {"name": "demo"}, "matrix": {"archs": "gfx90a"}}
    text = "".join((REFERENCE / page).read_text() for page in pages)
    for block in re.findall(r"```toml\n(.*?)```", text, re.S):
        for key, value in tomllib.loads(block).items():
            table[key] = table.get(key, {}) | value if isinstance(value, dict) else value
    assert table["build"]
    assert check_rules(RecipeFile.model_validate(table), ["6.4", "6.4-lt", "7.2"]) == []


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md"])
def test_the_links_of_the_pages_outside_the_site_lead_somewhere(name):
    links = re.findall(r"\]\(([^)#]*)#?([^)]*)\)", (REPOSITORY / name).read_text())
    assert links
    for path, anchor in links:
        headings = re.findall(r"(?m)^#+ (.*)", (REPOSITORY / (path or name)).read_text())
        assert anchor in ["", *(slugify(heading, "-") for heading in headings)], path
