"""Files that release d8f4cb4 wrote for the project `scale` still open whole."""

import json
import shutil

import pytest

from hipship.artifacts.manifest import Manifest
from hipship.publish.ledger import Ledger
from support.command import REPOSITORY
from support.in_process import InProcess

RELEASED = REPOSITORY / "tests/data/d8f4cb4"


@pytest.mark.parametrize(
    ("name", "model"), [("wheel.manifest.json", Manifest), ("hipship-index.json", Ledger)]
)
def test_a_document_loses_no_field(name, model):
    text = (RELEASED / name).read_text()
    read = model.model_validate_json(text)
    assert read.model_dump(mode="json", exclude_unset=True) == json.loads(text)


def test_a_journal_gives_its_results(cache, tmp_path):
    (tmp_path / "results/run").mkdir(parents=True)
    shutil.copy(RELEASED / "hipship-results.jsonl", tmp_path / "results/run")
    cells = InProcess(cache.root, tmp_path)("report", "results", "--json").cells
    cell = cells["rocm5.7-gfx90a"]
    assert (cell["status"], cell["level"], cell["describe"]) == ("passed", "host", "about gfx90a")
