"""`gemm-core tune` from its input to `matmul`, on the CPU."""

from pathlib import Path

import pytest
from tuning_support import User, an_entry, once_is_enough

from gemm_core._files import write_atomically
from gemm_core.shapes import Shape, read_shapes
from gemm_core.tune import output_file
from gemm_core.tune.search import gain_and_noise
from gemm_core.tune.session import share_of_time

ON_THE_CPU = ("--backend", "cpu", "--rotating_tensor", "1")
SIZES = ("-m", "40", "-n", "136", "-k", "300")


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


def test_a_shape_is_tuned_and_matmul_uses_the_result(user):
    flags = (
        "-col_b -dtype_a bf16 -dtype_b bf16 -dtype_c fp32 --o out.yaml --jobs 2 --compare --keep"
    )
    process = user.command("tune", *SIZES, *flags.split(), *ON_THE_CPU)
    shape = Shape(40, 136, 300, 1, "bfloat16", "bfloat16", "float32", col_b=True)
    assert process.stdout.startswith(f"{shape}: ")
    assert "--keep has no effect" in process.stderr
    assert len(user.trials()) > 5
    assert {status for *_, status in user.trials()} <= {"ok", "slow"}
    assert read_shapes([user.directory / "out.yaml"]).shapes == [shape]
    assert user.matmul(shape)["tuned"].startswith("BLAS on ")


@once_is_enough
@pytest.mark.parametrize(
    "content",
    [
        b"- {'M': 40, 'N': 136, 'K': 300, 'rowMajorA': 'T', 'rowMajorB': 'N'}\n",
        b"\xef\xbb\xbfM;N;K;col_b\r\n40;136;300;TRUE\r\n;;;\r\n",
        b"epoch 1\n./rocblas-bench -f gemm -r f16_r --transposeA T --transposeB N -m 136 -n 40"
        b" -k 300 --alpha 1 --lda 300 --ldb 300 --beta 0 --ldc 136\n",
    ],
    ids=["yaml", "csv", "log"],
)
def test_each_kind_of_file_tunes_the_same_linear_layer(user, content):
    (user.directory / "my shapes").write_bytes(content)
    user.command("tune", "--gemm_size_file", "my shapes", *ON_THE_CPU)
    assert user.matmul(Shape(40, 136, 300, col_b=True))["tuned"]


@once_is_enough
def test_benchmark_and_compare_search_nothing(user):
    assert (
        "correct in cpu" in user.command("tune", *SIZES, "--compare_wo_tuning", *ON_THE_CPU).stdout
    )
    (user.directory / "times.csv").write_text("mine")
    user.command("tune", *SIZES, "-col_b", "--benchmark", "--o", "times.csv", *ON_THE_CPU)
    assert (user.directory / "times.csv.1.bak").read_text() == "mine"
    header, row = (user.directory / "times.csv").read_text().splitlines()
    *problem, teraflops, microseconds = row.split(",")
    assert (header, problem) == ("trans,M,N,K,TFLOPS,us", ["TN", "40", "136", "300"])
    assert float(teraflops) * float(microseconds) == pytest.approx(2e-6 * 40 * 136 * 300, rel=0.01)
    assert not user.trials()
    assert not user.tuning_file.exists()


@once_is_enough
def test_someone_elses_output_file_is_moved_aside_and_ours_is_added_to(user):
    (user.directory / "out.yaml").write_text(theirs := "- {M: 40, N: 136, K: 300} # mine\n")
    assert "out.yaml.1.bak" in user.command("tune", *SIZES, "--o", "out.yaml", *ON_THE_CPU).stderr
    user.command("tune", *SIZES, "--bias", "--o", "out.yaml", *ON_THE_CPU)
    assert (user.directory / "out.yaml.1.bak").read_text() == theirs
    shapes = read_shapes([user.directory / "out.yaml"]).shapes
    assert [shape.bias for shape in shapes] == [False, True]


def test_an_open_descriptor_is_added_to_and_its_file_stays(tmp_path):
    (path := tmp_path / "log").write_text("earlier\n")
    with path.open("a") as file:
        output = Path(f"/dev/fd/{file.fileno()}")
        output_file.back_up_foreign_file(output, lambda _: False, pytest.fail)
        write_atomically(output, b"later\n")
    assert path.read_text() == "earlier\nlater\n"


def test_the_output_keeps_call_counts_and_what_a_user_adds_during_a_run(tmp_path):
    path, notes = tmp_path / "out.yaml", []
    for calls in (7, 900):
        output_file.add_to_file(path, [an_entry(shape=Shape(2, 3, 4, calls=calls))], notes.append)
    assert [shape.calls for shape in read_shapes([path]).shapes] == [900]
    path.write_text(edited := path.read_text() + "# my remark\n")
    output_file.add_to_file(path, [an_entry()], notes.append)
    assert notes == [f"the earlier {path} is now {path}.1.bak"]
    assert (tmp_path / "out.yaml.1.bak").read_text() == edited


@once_is_enough
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-m 8 -n 8", "give -m, -n and -k"),
        ("-m 0 -n 8 -k 8", "m must be from 1"),
        ("-m 8 -n 8 -k 8 -dtype_a fp17", "'fp17' is not a type"),
        ("-m 8 -n 8 -k 8 --budget -1", "positive number"),
        ("-m 8 -n 8 -k 8 --gpu_ids 0,99", "names GPU"),
        ("-m 8 -n 8 -k 8 --arch gfx942", "only for --dry-run"),
        ("-m 8 -n 8 -k 8 --journal config.yaml", "not a database"),
        ("-m 8 -n 8 -k 8 --tuning-file config.yaml", "is not a tuning file"),
        ("config.yaml --o ./config.yaml", "would replace the input"),
        ("-m 8 -n 8 -k 8 --o config.yaml --tuning-file config.yaml", "a file of its own"),
        ("missing.csv", "missing.csv"),
        ("config.yaml --benchmark", "BLOCK_SIZE_M must be a power of two"),
    ],
)
def test_bad_input_is_named(user, flags, words):
    text = "- {M: 8, N: 8, K: 8, BLOCK_SIZE_M: 48, BLOCK_SIZE_N: 16, BLOCK_SIZE_K: 16}\n" * 9
    (user.directory / "config.yaml").write_text(text)
    assert words in user.command("tune", *flags.split(), status=2).stderr
    assert (user.directory / "config.yaml").read_text() == text


@once_is_enough
def test_a_shape_that_cannot_run_fails_alone(user):
    shapes = [Shape(8, 8, 8, dtype_b="float32"), Shape(1 << 20, 1 << 20, 1 << 20), Shape(8, 8, 8)]
    results = user.tune(shapes, *ON_THE_CPU, status=1)
    assert [bool(result["entry"]) for result in results] == [False, False, True]
    assert "float32" in results[0]["reason"]
    assert "cannot create the operands" in results[1]["reason"]


def test_time_is_shared_by_work():
    assert share_of_time(100, work=3, work_left=4) == 75
    assert share_of_time(100, work=1, work_left=10**6) == 1
    assert share_of_time(0.5, work=1, work_left=10**6) == 0.5


def test_noise_is_the_spread_of_paired_rounds():
    drifting = [100, 140, 90, 120, 100, 130, 110]
    assert gain_and_noise(drifting, [time / 1.05 for time in drifting]) == pytest.approx(
        (0.05, 0.015)
    )
    gain, noise = gain_and_noise([105] * 7, drifting)
    assert noise > 0.2 > gain
