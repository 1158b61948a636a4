"""How the library uses tuning files, and what it does with stale, damaged and newer ones."""

import os
import random
from dataclasses import replace

import pytest
from tuning_support import User, an_entry, float32, once_is_enough, write_tunings

from gemm_core._constants import HOST, ROCM
from gemm_core.shapes import Shape
from gemm_core.tune import measure_worker, tuning_file
from gemm_core.tune.candidates import Candidate
from gemm_core.tune.tuning_file import read_tunings

SHAPE = Shape(150, 140, 300, col_b=True)
KERNEL = "BLAS on transposed blocks of 80 x 80 x 112"


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


@pytest.fixture(scope="module")
def entry():
    settings = "swap=1 side=128 depth=128"
    measure_worker.prepare(HOST, 0, SHAPE, 0)
    return an_entry(
        **measure_worker.describe(Candidate("cpu", settings))._asdict(), settings=settings
    )


def test_matmul_uses_the_tuned_choice(user, entry):
    write_tunings(user.tuning_file, entry)
    found = user.matmul(SHAPE)
    assert (found["text"], found["stderr"]) == (f"cpu (tuned: {KERNEL})", "")
    assert user.matmul(SHAPE, GEMM_CORE_TUNING="none")["tuned"] is None


def test_the_key_tells_problems_apart():
    changes = [
        {}, {"m": 151}, {"batch": 2}, {"batch": 2, "stride_a": 50_000}, {"col_a": True},
        {"ld_b": 304}, {"ld_d": 144}, {"dtype_d": "float32"}, {"bias": True},
        {"bias": True, "dtype_bias": "float32"},
        {"activation": "relu"}, {"activation": "gelu"}, {"with_c": True}, {"scale_a": "scalar"},
        {"scale_a": "vector"}, {"scale_b": "vector"},
    ]  # fmt: skip
    shapes = [replace(SHAPE, **change) for change in changes]
    shapes += [float32(8, 8, 8), float32(8, 8, 8, allow_tf32=True)]
    keys = set()
    for shape in shapes:
        measure_worker.prepare(HOST, 0, shape, 0)
        keys.add(measure_worker.describe(Candidate("cpu")).problem)
    assert len(keys) == len(shapes)


FROM_C = """
import ctypes
from gemm_core._device import Device
from gemm_core.shapes import Shape
from gemm_core.shapes import operands
from gemm_core.tune.c_api import arguments_for
call = operands(Shape(150, 140, 300, col_b=True), Device(0, 0))
arguments = arguments_for(call, None)
report = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.POINTER(ctypes.c_char_p))(
    lambda _, choice: print(choice[3].decode()))
arguments.report_and_context[0] = ctypes.cast(report, ctypes.c_void_p)
assert ctypes.CDLL("libgemm_core.so.0").gemm_core_matmul(ctypes.byref(arguments), None) == 0
"""


def test_the_c_api_uses_the_tuned_choice(user, entry):
    write_tunings(user.tuning_file, entry)
    assert user.python("-c", FROM_C).stdout == KERNEL + "\n"


@once_is_enough
@pytest.mark.parametrize(
    ("change", "note"),
    [
        ({"device": "Another CPU (x86_64)"}, "stale: it was tuned on Another CPU (x86_64), not "),
        ({"libraries": "OpenBLAS 0.1"}, "stale: it was tuned with OpenBLAS 0.1, not "),
        ({"kernel": "its old name"}, f"stale: its kernel was its old name, not {KERNEL}"),
        ({"settings": "later=1"}, "has no setting 'later'"),
        ({"backend": "later"}, "there is no back end later"),
        ({"code_name": "gone"}, "lacks its kernel's code"),
    ],
)
def test_a_stale_entry_is_ignored_with_a_note(user, entry, change, note):
    write_tunings(user.tuning_file, replace(entry, **change))
    found = user.matmul(SHAPE)
    assert (found["backend"], found["tuned"]) == ("cpu", None)
    assert note in found["note"]
    assert found["note"] in found["text"]


@once_is_enough
def test_files_are_searched_in_order_past_stale_entries(user, entry):
    stale = write_tunings(user.directory / "stale", replace(entry, device="Another"))
    write_tunings(user.directory / "tunings/a.tuning", entry)
    write_tunings(user.directory / "tunings/b.tuning", replace(entry, settings=""))
    (user.directory / "tunings/README").write_text("no tuning file")
    found = user.matmul(SHAPE, GEMM_CORE_TUNING=f"missing:{stale}:tunings")
    assert (found["tuned"], found["note"], found["stderr"]) == (KERNEL, None, "")


@once_is_enough
def test_a_file_that_came_through_windows_is_the_same(user, entry):
    path = write_tunings(user.tuning_file, entry)
    clean = read_tunings(path).entries
    path.write_bytes(
        b"\xef\xbb\xbf# ours\r\n\r\n" + path.read_bytes().replace(b"\n", b" \r\n").rstrip()
    )
    assert read_tunings(path).entries == clean == [entry]
    assert user.matmul(SHAPE)["text"] == f"cpu (tuned: {KERNEL})"


DAMAGE = {
    "newer": (lambda data: data.replace(b"tuning 1", b"tuning 2"), "only a later gemm-core"),
    "cut": (lambda data: data[:-20], "damaged at line 2"),
    "changed": (lambda data: data.replace(b"side=128", b"side=129"), "damaged at line 2"),
    "noise": (lambda _: random.Random(0).randbytes(5000), "not a tuning file"),
}


@once_is_enough
@pytest.mark.parametrize("kind", DAMAGE)
def test_a_bad_file_breaks_no_gemm_and_is_never_overwritten(user, entry, kind):
    spoil, words = DAMAGE[kind]
    path = write_tunings(user.tuning_file, entry)
    path.write_bytes(data := spoil(path.read_bytes()))
    found = user.matmul(SHAPE)
    assert found["tuned"] is None
    assert words in found["note"]
    assert found["stderr"].count(words) == 1

    good = write_tunings(user.directory / "good.tuning", entry)
    for command in (["tune", "-m", "8", "-n", "8", "-k", "8"], ["merge", good]):
        refusal = user.command(*command, status=2).stderr
        assert words in refusal
    assert path.read_bytes() == data


@once_is_enough
def test_a_pipe_or_a_huge_file_does_not_block_a_gemm(user):
    os.mkfifo(user.directory / "pipe")
    with open(user.directory / "huge", "wb") as file:
        file.truncate(300 << 20)
    errors = user.matmul(SHAPE, GEMM_CORE_TUNING="pipe:huge")["stderr"]
    assert "pipe is not a file" in errors
    assert "huge is larger than 256 MiB" in errors


@once_is_enough
def test_both_readers_agree_on_randomly_damaged_files(user, entry):
    chance, data = random.Random(0), write_tunings(user.directory / "whole", entry).read_bytes()
    paths = [user.directory / f"many/{number}.tuning" for number in range(200)]
    paths[0].parent.mkdir()
    damaged = set()
    for path in paths:
        start = chance.randrange(len(data))
        filler = chance.choice([b"", b"\t", b"\n", b"\0", b" ", chance.randbytes(3)])
        path.write_bytes(data[:start] + filler + data[start + chance.choice([0, 0, 1, 400]) :])
        try:
            tunings = read_tunings(path)
            assert tunings.entries in ([], [entry])
            damaged |= {path} if tunings.damaged_lines else set()
        except ValueError:
            damaged.add(path)
    errors = user.matmul(SHAPE, GEMM_CORE_TUNING=str(paths[0].parent))["stderr"]
    assert {path for path in paths if f"{path} " in errors} == damaged
    assert len(damaged) > 150


@once_is_enough
def test_merging_keeps_every_setup_and_lets_the_later_file_win(user, entry):
    other_gpu, newer = an_entry(code_name="k"), replace(entry, microseconds=9.0)
    first = write_tunings(user.directory / "1.tuning", entry, other_gpu, code={"k": b"\0code"})
    second = write_tunings(user.directory / "2.tuning", newer)
    second.write_bytes(second.read_bytes() + b"entry\thalf a line\n")
    process = user.command("merge", first, second)
    assert "2.tuning:3: this line is damaged" in process.stderr
    merged = read_tunings(user.tuning_file)
    assert (merged.entries, merged.code) == ([newer, other_gpu], {"k": b"\0code"})


def test_an_entry_without_its_code_does_not_replace_an_intact_one(tmp_path, entry):
    first = write_tunings(tmp_path / "1.tuning", entry)
    second, notes = write_tunings(tmp_path / "2.tuning", replace(entry, code_name="gone")), []
    assert tuning_file.read_merged([first, second], notes).entries == [entry]
    assert notes == [f"{second}: {entry.shape} is left out: its code is missing"]


@once_is_enough
def test_a_tuned_back_end_goes_first_unless_it_is_ruled_out_or_fails(tmp_path, stand_ins):
    user, shape = User(tmp_path, ROCM, **stand_ins), float32(2, 3, 4)
    entry = an_entry(
        problem="rocm 2x3x4 a=float32:4,1:16 b=float32:3,1:16 out=float32:3,1:16",
        device="Scripted (gfx90a, 104 units)",
        libraries="rocblas 1",
        backend="rocblas",
        settings="fast",
        kernel="the kernel fast",
    )
    write_tunings(user.tuning_file, entry)
    assert (
        user.matmul(shape)["text"]
        == "rocblas (tuned: the kernel fast; hipblaslt: tuning chose rocblas)"
    )
    assert user.matmul(shape, backend="hip")["text"] == "hip"
    assert user.matmul(shape, GEMM_CORE_BACKENDS="hipblaslt,hip")["text"] == "hipblaslt"
    for script, note in [
        ("plan:fail", "plan failed"),
        ("library:renumbered", "not another kernel"),
    ]:
        found = user.matmul(shape, SCRIPT_rocblas=script)
        assert (found["backend"], found["tuned"]) == ("hipblaslt", None)
        assert note in found["note"]
