"""Seeded property tests of the log reader: a damaged log reads the same, or is reported."""

import random
import re
import textwrap
import tracemalloc
from collections import Counter

import pytest
from log_writers import (
    WRITERS,
    G,
    calls,
    hipblaslt_bench,
    hipblaslt_trace,
    rocblas_bench,
    rocblas_trace,
    summary_of,
    tunableop_untuned,
)

from gemm_core._native import mask_pointers
from gemm_core.logs.summary import LogReader

NOISE = ["", "Epoch 3: loss=0.25, 12 steps", "42", "done", "warning: m=1 n=2", "100%|##| 5/5"]


def random_gemm(rng, k):
    m, n = (rng.choice([1, 8, 170, 4096, 128256]) for _ in "mn")
    ops = rng.choice("NT"), rng.choice("NT")
    return G(m, n, k, rng.choice([1, 1, 96]), *ops, rng.choice(["float16", "bfloat16", "float32"]))


def random_log(rng):
    """Return records of all formats, each problem in only one, and the calls in them."""
    records, expected = [], Counter()
    for index, (write, library) in enumerate(WRITERS.items()):
        gemm, count = random_gemm(rng, 1000 + index), rng.randint(1, 2)
        records += [write(gemm)] * count
        expected[library, gemm] = 1 if library == "tunableop" else count
    rng.shuffle(records)
    return records, expected


def by_line(change):
    return lambda rng, records: [change(rng, line) for line in "\n".join(records).split("\n")]


def prefixed(prefix):
    return by_line(lambda rng, line: prefix.format(rng.randrange(10, 60)) + line)


def by_terminal(rng, records):
    width = rng.randrange(60, 200)
    lines = "\n".join(records).split("\n")
    return [line[at : at + width].rstrip() for line in lines for at in range(0, len(line), width)]


def by_hand(rng, records):
    width, lines = rng.randrange(70, 120), []
    for line in "\n".join(records).split("\n"):
        parts = textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False)
        lines.append(
            (" \\\n    " if "-bench" in line and rng.random() < 0.5 else "\n  ").join(parts)
        )
    return lines


DAMAGE = {
    "none": lambda rng, records: records,
    "glued": lambda rng, records: [" ".join(records)],
    "wrapped by a terminal": by_terminal,
    "wrapped by hand": by_hand,
    "quoted and wrapped": lambda rng, records: prefixed("> ")(rng, by_hand(rng, records)),
    "other output": by_line(lambda rng, line: f"{line}\n{rng.choice(NOISE)}"),
    "Markdown marks": by_line(
        lambda rng, line: "`" + re.sub(r"\b\d{4}\b(?!-)", r"**\g<0>**", line) + "`"
    ),
    "Markdown escapes": by_line(lambda rng, line: re.sub(r"([_\[\]])", r"\\\1", line)),
    "HTML": by_line(lambda rng, line: line.replace('"', "&quot;").replace("'", "&#39;") + "<br>"),
    "curly quotes": by_line(lambda rng, line: line.replace('"', "\u201d").replace("'", "\u2019")),
    "colour": by_line(lambda rng, line: re.sub(r"\w+", "\x1b[1;32m\\g<0>\x1b[0m", line)),
    "CRLF": by_line(lambda rng, line: f"{line}\r"),
    "CR": lambda rng, records: ["\n".join(records).replace("\n", "\r")],
    "stray bytes": by_line(lambda rng, line: f"\udcff\x07{line}\udc9c"),
    "torchrun": prefixed("[rank{}]: "),
    "Ray": prefixed("\x1b[36m(RayWorkerWrapper pid=3{}, ip=10.0.0.7)\x1b[0m "),
    "Docker": prefixed("vllm-1  | 2026-03-04T05:06:{}.123456789Z "),
    "Docker's JSON": by_line(
        lambda rng, line: '{"log":"' + line.replace('"', '\\"') + '\\n","stream":"stderr"}'
    ),
    "journal": prefixed("Mar 04 05:06:{} node7 server[312]: "),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_changes_nothing(damage):
    for seed in range(12 if "wrapped" in damage else 2):
        rng = random.Random(f"{damage} {seed}")
        records, expected = random_log(rng)
        lines = DAMAGE[damage](rng, records)
        summary = summary_of(
            *lines, block=1 << 18 if damage == "CR" else rng.choice([300, 1 << 18])
        )
        assert (calls(summary), summary.unreadable) == (expected, []), seed


@pytest.mark.parametrize("write", WRITERS)
def test_a_cut_record_is_right_or_reported(write):
    rng = random.Random(write.__name__)
    gemm = random_gemm(rng, 4096)._replace(batch=96)
    record = write(gemm)
    # Before its sizes, nothing shows that a record is a GEMM.
    for cut in rng.sample(range(record.index("4096") + 1, len(record)), 20):
        summary = summary_of("start", record[:cut], end="")
        if summary.gemms:
            assert calls(summary) == {(WRITERS[write], gemm): 1}, record[:cut]
        else:
            assert [found.line for found in summary.unreadable] == [2], record[:cut]


SIZES = "-m 320 -n 240 -k 160"
# In the libraries' own order. These have no last flag that shows their end.
OPEN_COMMANDS = [
    f"hipblaslt-bench {SIZES} --lda 160 --ldb 160 --ldc 320 --ldd 320 --alpha 1 --beta 1 --transA T"
    " --transB N --batch_count 1 --a_type bf16_r --b_type bf16_r --c_type bf16_r --d_type bf16_r"
    " --compute_type f32_r --scale_type f32_r",
    f"./rocblas-bench -f gemm_strided_batched -r f64_r --transposeA N --transposeB T {SIZES}"
    " --alpha 1 --lda 320 --stride_a 0 --ldb 240 --stride_b 0 --beta 1 --ldc 320 --batch_count 8",
]
COMMANDS = [*OPEN_COMMANDS, hipblaslt_bench(G(k=160, batch=9)), rocblas_bench(G(k=160, batch=9))]


def problems(*lines):
    summary = summary_of(*lines)
    return [(gemm.problem, gemm.calls) for gemm in summary.gemms], summary.unreadable_count


@pytest.mark.parametrize("command", COMMANDS, ids=range(4))
@pytest.mark.parametrize("other", ["\nSegmentation fault\n", "12 steps done\n{}"])
def test_a_command_that_other_output_breaks_is_right_or_reported(command, other):
    # Up to here, it could be a whole command that was typed.
    first = command.index("--lda") + len("--lda")
    for cut in random.Random(0).sample(range(first, len(command) - 1), 40):
        broken = command[:cut] + other.format(command[cut:])
        assert problems(broken) in (problems(command), ([], 1), ([], 2)), broken


@pytest.mark.parametrize("command", COMMANDS, ids=range(4))
@pytest.mark.parametrize("other", ["+ mpirun -n 8 ./app", "python -m pytest", "7 --beta 0 --lr 3"])
def test_the_flags_of_another_program_change_nothing(command, other):
    assert problems(command, other) == problems(command)
    assert problems(f"{command} {other}") in (problems(command), ([], 1))


def test_a_wrapped_record_before_a_last_line_with_no_break_is_read():
    wrapped = "hipblaslt-bench -m 1 -n 2 -k 3\n--transA T"
    summary = summary_of(wrapped, hipblaslt_trace(G()), end="")
    assert calls(summary) == {("hipblaslt", G()): 1, ("hipblaslt", G(1, 2, 3)): 1}


def test_a_signature_that_is_wrapped_in_its_last_number_is_read():
    record = tunableop_untuned(G())
    assert problems(record[:-1], record[-1]) == problems(record)
    assert problems(record[:6], record[6:]) == ([], 1)


def test_glued_and_wrapped_calls_are_read_or_reported():
    text = " ".join([rocblas_trace(G())] * 6)
    for width in range(70, 140, 3):
        found, unread = problems(*(text[at : at + width] for at in range(0, len(text), width)))
        assert [problem for problem, _ in found] == [problems(rocblas_trace(G()))[0][0][0]], width
        assert found[0][1] + unread == 6, width


def test_mutated_logs_give_only_plain_words():
    rng = random.Random(0)
    for _ in range(15):
        text = list("\n".join(random_log(rng)[0]))
        for _ in range(40):
            at = rng.randrange(len(text))
            text[at : at + rng.randrange(4)] = rng.choice(
                ["$(x)", "\n", "=", "9" * 30, "-", ";", ""]
            )
        summary = summary_of("".join(text))
        assert summary.gemms or summary.unreadable
        for gemm in summary.gemms:
            assert all(re.fullmatch(r"-?\d+|\w+", str(value)) for value in gemm.problem), gemm


def test_only_pointers_are_masked():
    rng = random.Random(0)
    words = [b"=0x", b",0X", b"0x", b" ", b"7f", b"0", b"AB1", b"g", b"\n", b"\xe1"]
    for _ in range(2000):
        text = b"".join(rng.choices(words, k=rng.randrange(8)))
        expected = re.sub(rb"(?<=[=, x]0[xX])(?!0)[0-9a-fA-F]{3,}", b"_", text)
        assert mask_pointers(text) == expected, text


def test_memory_does_not_grow_with_the_log():
    line = hipblaslt_trace(G()).replace("7f3c2a4", "7f{0:05x}").replace("[41]", "[{0}]") + "\n"

    def peak(blocks):
        tracemalloc.start()
        reader = LogReader()
        numbers = (range(block * 50, block * 50 + 50) for block in range(blocks))
        reader.read("log", ("".join(map(line.format, batch)).encode() for batch in numbers))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert calls(reader.summary()) == {("hipblaslt", G()): blocks * 50}
        return size

    assert peak(40) < 1.5 * peak(4)
