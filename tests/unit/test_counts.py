"""Reading the counts and the failures of tests from a runner's output."""

import pytest

from hipship.testing.output_parsers import counts_in_junit, counts_in_output, find_failed_tests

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
def test_summary_lines_give_the_tests_that_ran_and_were_skipped(output, expected):
    counts = counts_in_output(output)
    assert (counts and (counts.ran, counts.skipped)) == expected


def test_a_junit_file_gives_the_counts_unless_it_is_unreadable(tmp_path):
    file = tmp_path / "junit.xml"
    assert counts_in_junit(file) is None
    for encoding in ("Shift_JIS", "ANSI"):
        file.write_text(f'<?xml version="1.0" encoding="{encoding}"?><s/>')
        assert counts_in_junit(file) is None
    file.write_text('<s><testcase/><testcase><skipped/></testcase><testcase status="notrun"/></s>')
    assert counts_in_junit(file).model_dump() == {"ran": 1, "skipped": 2}


# From GoogleTest 1.12.
AS_THEY_FAIL = """\
[  FAILED  ] Gemm.Known (0 ms)
[  FAILED  ] All/P.Size/1, where GetParam() = 2 (0 ms)
"""
SUMMED_UP = """\
[==========] 4 tests from 2 test suites ran. (0 ms total)
[  PASSED  ] 1 test.
[  SKIPPED ] 1 test, listed below:
[  SKIPPED ] Gemm.Skips
"""
LISTED = """\
[  FAILED  ] 2 tests, listed below:
[  FAILED  ] Gemm.Known
[  FAILED  ] All/P.Size/1, where GetParam() = 2
"""
BOTH = ["Gemm.Known", "All/P.Size/1"]


@pytest.mark.parametrize(
    ("output", "names", "unnamed"),
    [
        (AS_THEY_FAIL + SUMMED_UP + LISTED, BOTH, 0),
        (AS_THEY_FAIL + SUMMED_UP, BOTH, 0),
        (AS_THEY_FAIL + "[ RUN      ] Gemm.Crashes\nAborted\n", BOTH, 0),
        (SUMMED_UP + AS_THEY_FAIL + SUMMED_UP + LISTED, BOTH, 2),
    ],
)
def test_each_failure_of_googletest_is_named_or_counted(tmp_path, output, names, unnamed):
    failed = find_failed_tests(output, tmp_path / "junit.xml", "/source")
    assert (failed.names, failed.unnamed) == (names, unnamed)
