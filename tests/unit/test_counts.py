import pytest

from hipship.runner.counts import counts_in_junit, counts_in_output

GTEST = "[==========] 3 tests from 1 test suite ran. (0 ms total)\n[  PASSED  ] {} tests.\n"
CTEST = "100% tests passed, 0 tests failed out of 2\n\nThe following tests did not run:\n"


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("===== 4 skipped, 1 warning in 0.03s =====", (0, 4)),
        ("\x1b[32m3 passed\x1b[0m, 2 skipped, 1 xfailed\x1b[32m in 61.2s (0:01:01)\x1b[0m", (3, 3)),
        ("9 skipped, 1 xfailed in 0.1s", (0, 10)),
        ("1 passed in 0.1s\n5 skipped, 2 deselected in 0.1s", (1, 5)),
        ("no tests ran in 0.01s", (0, 0)),
        ("Ran 2 tests in 0.000s\n\nOK (skipped=2)\n", (0, 2)),
        ("Ran 2 tests in 0.000s\n\nOK\n", (2, 0)),
        (GTEST.format(0) + "[  SKIPPED ] 3 tests, listed below:\n", (0, 3)),
        (GTEST.format(3), (3, 0)),
        (CTEST + "\t  1 - a (Skipped)\n\t  2 - b (Skipped)\n", (0, 2)),
        ("No tests were found!!!\n", (0, 0)),
        ("all is well", None),
        ("wrote 3 files\n12 kernels in 0.5s", None),
    ],
)
def test_closing_lines(output, expected):
    counts = counts_in_output(output)
    assert (counts and (counts.ran, counts.skipped)) == expected


def test_junit_files(tmp_path):
    file = tmp_path / "junit.xml"
    assert counts_in_junit(file) is None
    for encoding in ("Shift_JIS", "ANSI"):
        file.write_text(f'<?xml version="1.0" encoding="{encoding}"?><s/>')
        assert counts_in_junit(file) is None
    file.write_text('<s><testcase/><testcase><skipped/></testcase><testcase status="notrun"/></s>')
    assert counts_in_junit(file).model_dump() == {"ran": 1, "skipped": 2}
