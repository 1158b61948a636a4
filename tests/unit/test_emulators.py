"""The user's file of emulators."""

import pytest

from hipship.testing.emulators import read_emulators
from support.recipes import refusal

FILE = """
[[emulator]]
archs = "gfx110X"
rocm = 5.7
command = "old"
env = { HSA_DISABLE_IMAGE = 1 }

[[emulator]]
archs = ["gfx1100", "gfx90a"]
command = "{here}/run --config '{here}/{arch} card.json' --"
files = "."
"""


def test_the_first_emulator_that_fits_is_taken(tmp_path):
    (tmp_path / "emulators.toml").write_text(FILE)
    emulators = read_emulators(tmp_path / "emulators.toml", ["5.7", "7.2"])
    assert emulators.find("5.7", "gfx1100").env == {"HSA_DISABLE_IMAGE": "1"}
    assert emulators.find("7.2", "gfx1101") is None
    found = emulators.find("7.2", "gfx90a:xnack+")
    assert found.wrapper == [f"{tmp_path}/run", "--config", f"{tmp_path}/gfx90a card.json", "--"]
    assert found.files == [tmp_path]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"."', '"gone"', "gone does not exist"),
        ('"."', '"/usr/lib"', "would hide the SDK's"),
        ("command", "comand", "did you mean 'command'"),
        ("5.7", "5.6", "unknown SDK '5.6'"),
        ('"old"', '"\'old"', "No closing quotation"),
        ("gfx90a", "gfx90", "unknown architecture"),
    ],
)
def test_mistakes_are_named(recipe_file, old, new, message):
    recipe_file.with_name("emulators.toml").write_text(FILE.replace(old, new))
    assert message in refusal(recipe_file.parent, "test", "--emulators=emulators.toml", "--offline")
