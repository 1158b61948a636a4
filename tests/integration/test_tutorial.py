"""Follows docs/tutorial.md, command by command."""

import os
import re
import sys
import tomllib
from pathlib import Path

import pytest

from hipship.config.model import RecipeFile
from hipship.config.validation import check_rules
from support.command import ON_THE_HOST, REPOSITORY
from support.console import follow


def test_the_tutorial(new_cache, tmp_path):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = {**os.environ, **ON_THE_HOST, "PATH": path, "HIPSHIP_CACHE": str(new_cache())}
    follow("tutorial.md", tmp_path, environment)


@pytest.mark.parametrize("page", ["builds.md", "axes.md"])
def test_the_examples_of_a_page_make_one_recipe(page):
    table = {"package": {"name": "demo"}, "matrix": {"archs": "gfx90a"}}
    for block in re.findall(r"```toml\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.S):
        for key, value in tomllib.loads(block).items():
            table[key] = table.get(key, {}) | value if isinstance(value, dict) else value
    assert table["build"]
    assert check_rules(RecipeFile.model_validate(table), ["6.4"]) == []
