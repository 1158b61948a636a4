"""What a build cell's cache key covers."""

from dataclasses import replace
from pathlib import Path

import pytest

from hipship.build.cell import PreparedCell
from hipship.config.cells import CellId, Variant
from hipship.config.loader import load_recipe
from hipship.config.sdks import SdkSpec
from hipship.formats.base import BuildInputs
from hipship.patches.patch import Conditions, Patch
from hipship.sdk.lock import DebianPackage, RootLock, WheelSet
from hipship.sdk.provider import SdkRequest, get_provider
from hipship.sdk.providers.debian.provider import DebianSdk
from hipship.util.downloads import PinnedFile
from hipship.util.source_tree import Tree
from support.command import replace_in

FILE = PinnedFile(path="a", size=1, sha256="a" * 64)
TREE = Tree(Path(), {"a": (0o644, "hash")})
NO_INPUTS = BuildInputs(None, WheelSet(requires=[], files=[]), [])


def sdk_with(sha256):
    package = DebianPackage(name="hipcc", version="1", path="a", size=1, sha256=sha256)
    lock = RootLock(spec=SdkSpec(rocm="7.2"), extras=[], suites=[], packages=[package])
    return DebianSdk(None, SdkRequest("7.2", get_provider("debian"), lock.spec), Path(), lock)


@pytest.fixture
def cell(recipe_file):
    return PreparedCell(
        id=CellId("7.2", "wheel"),
        rocm="7.2",
        requested_as=["wheel"],
        modes={},
        recipe=load_recipe(recipe_file),
        sdk=sdk_with("0" * 64),
        archs=["gfx90a", "gfx942"],
        features={"hipblaslt": True},
        source=Tree(Path(), {}),
        patches=[Patch("a.patch", b"one", (), Conditions())],
        inputs=NO_INPUTS,
        epoch=1,
    )


@pytest.mark.parametrize(
    "change",
    [
        {"source": TREE},
        {"patches": []},
        {"patches": [Patch("a.patch", b"two", (), Conditions())]},
        {"patches": [Patch("a.patch", b"one", ("-R",), Conditions())]},
        {"archs": ["gfx90a"]},
        {"features": {"hipblaslt": False}},
        {"epoch": 2},
        {"version": "2.0"},
        {"id": CellId("7.2", "wheel", Variant((("bits", "64"),)))},
        {"inputs": replace(NO_INPUTS, wheels=WheelSet(requires=[], files=[], interpreter=[FILE]))},
        {"sdk": sdk_with("1" * 64)},
        {"inputs": replace(NO_INPUTS, packaging=TREE)},
        {"inputs": replace(NO_INPUTS, sysroot=[FILE])},
        {"inputs": replace(NO_INPUTS, wheels=WheelSet(requires=[], files=[FILE]))},
    ],
)
def test_the_key_covers_every_input(cell, change):
    assert replace(cell, **change).key != cell.key


def test_the_key_covers_hipships_own_code(cell, monkeypatch):
    before = cell.key
    monkeypatch.setattr("hipship.build.cell._own_code", lambda: "edited")
    assert replace(cell).key != before


@pytest.mark.parametrize(
    ("old", "new", "rebuilds"),
    [
        ("DEMO_HIPBLASLT", "OTHER", True),
        ("libhipblaslt.so", "libother.so", True),
        ("[matrix]", "[build]\ndefinitions.A = 1\n[matrix]", True),
        ("[matrix]", 'subdirectory = "inner"\n[matrix]', True),
        ("[matrix]", '[[overrides]]\nrocm = ">=7"\nenvironment.A = 1\n[matrix]', True),
        ("[matrix]", '[[overrides]]\nrocm = "<7"\nenvironment.A = 1\n[matrix]', False),
        ("[matrix]", '[test]\ncommand = "true"\n[matrix]', False),
    ],
)
def test_only_what_shapes_or_proves_an_artifact_rebuilds(cell, recipe_file, old, new, rebuilds):
    replace_in(recipe_file, old, new)
    assert (replace(cell, recipe=load_recipe(recipe_file)).key != cell.key) is rebuilds


def test_the_order_of_architectures_is_no_change(cell):
    assert replace(cell, archs=["gfx942", "gfx90a"]).key == cell.key
