"""`gemm-core export`, and what needs Triton's compiler and no GPU."""

import json
from dataclasses import replace

import pytest
from tuning_support import User, an_entry, once_is_enough, write_tunings

from gemm_core import cli
from gemm_core.shapes import Shape, read_shapes
from gemm_core.tune import triton_search
from gemm_core.tune.triton_compiler import triton_version
from gemm_core.tune.triton_config import Config, config_from_yaml, target_for
from gemm_core.tune.tuning_file import Best

pytestmark = once_is_enough
needs_triton = pytest.mark.skipif(not triton_version(), reason="Triton is not installed")
CONFIG = Config(64, 32, 32, 2, 3, 2, 2, 0, 16, 2)
BF16 = dict.fromkeys(["dtype_a", "dtype_b", "dtype_d"], "bfloat16")


def tuned(shape, **best):
    leaders = {source: Best(name, "a kernel", 10.0 + len(name)) for source, name in best.items()}
    return an_entry(problem=str(shape), shape=shape, best=leaders)


def fused(index):
    return f"epilogue=fused kernel={index}"


ENTRIES = [
    tuned(
        Shape(17, 256, 512, col_b=True),
        hipblaslt=fused(7701),
        rocblas=fused(-15),
        triton=CONFIG.name,
    ),
    tuned(
        Shape(17, 256, 512, col_b=True, bias=True),
        hipblaslt=fused(78),
        rocblas="epilogue=separate kernel=3",
    ),
    tuned(
        Shape(32, 48, 64, batch=2, **BF16, col_a=True, with_c=True),
        hipblaslt="",
        rocblas=fused(-19),
    ),
]


@pytest.fixture
def export(tmp_path, capsys):
    def run(kind, *flags, entries=ENTRIES):
        path = write_tunings(tmp_path / "my.tuning", *entries, code={"k": b"\x7fELF code"})
        assert cli.main(["export", kind, str(path), *map(str, flags)]) == 0
        return capsys.readouterr()

    return run


def test_hipblaslt_gets_a_header_before_each_row_in_its_own_terms(export):
    output = export("hipblaslt")
    assert output.out.splitlines() == [
        "Git Version: abc",
        "transA,transB,batch_count,m,n,k,a_type,b_type,c_type,compute_type,solution_index",
        "T,N,1,256,17,512,f16_r,f16_r,f16_r,f32_r,7701",
    ]
    assert "cannot tell it from another" in output.err
    assert "no solution beats hipblaslt's default" in output.err


def test_hipblaslt_of_rocm_6_4_gets_37_fields(export):
    entry = replace(ENTRIES[0], all_libraries={"hipblaslt": "hipBLASLt 1201-def, HIP 6.4"})
    version, row = export("hipblaslt", entries=[entry]).out.splitlines()
    fields = row.split(",")
    assert (version, len(fields)) == ("Git Version: def", 37)
    assert [fields[place] for place in (0, 1, 3, 4, 5, 6, 17, 19, 21, 34, 35, 36)] == [
        "T", "N", "1", "256", "17", "512", "f16_r", "f16_r", "f32_r", "7701",
        "gfx942:sramecc+:xnack-", "304",
    ]  # fmt: skip


def test_rocblas_gets_plain_and_batched_rows(export):
    output = export("rocblas")
    _, plain, heading, batched = output.out.splitlines()
    assert plain == "T,N,256,17,1,512,1,0,512,512,256,f16_r,f16_r,f32_r,5"
    assert batched == "N,T,48,32,2,64,1,1,48,32,48,3072,2048,1536,bf16_r,bf16_r,f32_r,9"
    assert len(heading.split(",")) == 18
    assert "needs gemm-core's own epilogue" in output.err


@pytest.mark.parametrize(
    ("version", "listed", "written"),
    [
        ("4.4.1", 7, ["7"]),
        ("5.2.0.", -17, ["7"]),
        ("5.8.0", -17, ["-17"]),
        ("5.2.0", 7, []),
        ("5.2.0", -2, []),
    ],
)
def test_rocblas_gets_the_numbers_that_its_file_takes(export, version, listed, written):
    entry = tuned(Shape(8, 8, 8), rocblas=fused(listed))
    entry = replace(entry, all_libraries={"rocblas": f"rocBLAS {version}, HIP 7.2"})
    rows = export("rocblas", entries=[entry]).out.splitlines()[1:]
    assert [row.rpartition(",")[2] for row in rows] == written


def test_tunableop_gets_the_faster_library(export):
    assert export("tunableop", "--torch-version", "2.11.0+rocm7.2").out.splitlines() == [
        "Validator,PT_VERSION,2.11.0",
        "Validator,HIP_VERSION,702",
        "Validator,HIPBLASLT_VERSION,100202-abc",
        "Validator,GCN_ARCH_NAME,gfx942:sramecc+:xnack-",
        "Validator,ROCBLAS_VERSION,5.2.0.abc",
        "GemmTunableOp_Half_TN,tn_256_17_512_ld_512_512_256,Gemm_Rocblas_-15,0.035",
        "GemmAndBiasTunableOp_Half_TN,tn_256_17_512_ld_512_512_256,Gemm_Hipblaslt_78,0.034",
        "GemmStridedBatchedTunableOp_BFloat16_NT,nt_48_32_64_B_2_ld_48_32_48,Default,0.01",
    ]


@pytest.mark.parametrize(
    ("traits", "rocblas"),
    [({"bias": True}, ""), ({"activation": "relu"}, "epilogue=separate kernel=3")],
)
def test_tunableop_gets_no_faster_choice_that_pytorch_cannot_run(export, traits, rocblas):
    entry = tuned(Shape(17, 256, 512, **traits), hipblaslt=fused(7701999), rocblas=rocblas)
    text = export("tunableop", "--torch-version", "2.11.0", entries=[entry]).out
    assert ",Gemm_Hipblaslt_7701999," in text


def test_validators_come_from_pytorchs_own_file_if_its_libraries_are_ours(export, tmp_path, capsys):
    text = "Validator,PT_VERSION,2.6.0\r\nValidator,ROCM_VERSION,7.2.4-1\r\n"
    (path := tmp_path / "theirs.csv").write_text(text, "utf-16")
    assert export("tunableop", "--validators", path).out.startswith(text.replace("\r", "") + "Gemm")
    path.write_text('"Validator";"PT_VERSION";"2.6.0";\nValidator, ROCM_VERSION\t7.2.4-1\n')
    assert export("tunableop", "--validators", path).out.startswith(text.replace("\r", "") + "Gemm")
    path.write_text(text + "Validator,ROCBLAS_VERSION,4.4.0\n")
    with pytest.raises(SystemExit):
        export("tunableop", "--validators", path)
    assert "ROCBLAS_VERSION 4.4.0, but this was tuned with 5.2.0.abc" in capsys.readouterr().err


def test_the_yaml_reads_back_with_its_config(export, tmp_path):
    export("yaml", "-o", tmp_path / "out.yaml")
    shapes = read_shapes([tmp_path / "out.yaml"]).shapes
    assert shapes == [entry.shape for entry in ENTRIES]
    assert [config_from_yaml(shape.config) for shape in shapes] == [CONFIG, None, None]


def test_an_export_needs_one_gpu_and_replaces_no_file_without_force(export, tmp_path, capsys):
    both = [*ENTRIES, replace(ENTRIES[0], device="Radeon (gfx1100, 48 units)")]
    (path := tmp_path / "mine.csv").write_text("mine")
    for flags, words in [([], "choose one with --device"), (["--device", "GFX1100"], "--force")]:
        with pytest.raises(SystemExit):
            export("rocblas", "-o", path, *flags, entries=both)
        assert words in capsys.readouterr().err
    assert path.read_text() == "mine"
    export("rocblas", "-o", path, "--device", "gfx1100", "--force", entries=both)
    assert len(path.read_text().splitlines()) == 2


def test_a_stored_winner_is_exported_as_it_is(export, tmp_path):
    settings = "triton=k rows=64 columns=32 threads=128 shared=4096 group=2 parts=3"
    winner = replace(ENTRIES[0], backend="hip", settings=settings, code_name="k")
    export("kernel", "-o", tmp_path / "out", entries=[winner])
    stem = tmp_path / "out/gemm_f16_17x256x512_col_b"
    assert stem.with_suffix(".hsaco").read_bytes() == b"\x7fELF code"
    assert f"((size_t){3 * 17 * 256 * 4})" in stem.with_suffix(".h").read_text()
    assert "128, 1, 1, 4096," in stem.with_suffix(".c").read_text()


@needs_triton
@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("split_k: 8", "would fill 2 GiB"),
        ("dtype_b: int8, dtype_a: fp16", "no integers"),
        ("dtype_d: fp64", "no float64"),
    ],
)
def test_a_config_that_the_kernel_cannot_run_is_refused(tmp_path, capsys, keys, words):
    blocks = "BLOCK_SIZE_M: 64, BLOCK_SIZE_N: 64, block_size_k: 32"
    (path := tmp_path / "in.yaml").write_text(f"- {{M: 8192, N: 8192, K: 512, {blocks}, {keys}}}")
    with pytest.raises(SystemExit):
        cli.main(["export", "kernel", str(path), "--arch", "gfx942", "-o", str(tmp_path / "out")])
    assert words in capsys.readouterr().err


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "sm_90"])
def test_pruning_accounts_for_every_config_and_keeps_the_usual_ones(arch):
    shape, target = Shape(983, 5120, 5120, col_b=True), target_for(arch)
    left = triton_search.without_spilling(shape, target, triton_search.space_of(shape, target))
    configs = set(map(tuple, left.configs.tolist()))
    assert len(configs) + sum(left.pruned.values()) == left.size
    assert Config(128, 128, 64, 8, 1, 4, 2) in configs
    assert Config(256, 256, 256, 1, 1, 8, 2) not in configs  # shared memory
    assert Config(256, 256, 16, 1, 1, 1, 2) not in configs  # registers


@needs_triton
def test_a_dry_run_compiles_for_a_gpu_that_is_not_here_and_shares_kernels(tmp_path):
    user, flags = User(tmp_path), ["--dry-run", "--arch", "gfx942:xnack-", "--show", "2"]
    flags += ["--timeout", "600"]  # compilers give way to all else on a busy machine
    spiller = {"BLOCK_SIZE_M": 128, "BLOCK_SIZE_N": 128, "BLOCK_SIZE_K": 16, "waves_per_eu": 8}
    lines = [{"M": m, "N": 5120, "K": 5120, "rowMajorB": "N"} | spiller for m in (983, 1000)]
    (tmp_path / "in.yaml").write_text("".join(f"- {line}\n" for line in lines))
    first, second = json.loads(user.command("tune", "in.yaml", *flags, "--json").stdout)["results"]
    stated, likeliest = first["kernels"]
    assert (stated["detail"], likeliest["detail"]) == ("", "")
    assert stated["spilled_bytes"] > 0 == likeliest["spilled_bytes"]
    assert 64 < likeliest["registers"] <= 512
    assert 0 < likeliest["shared_bytes"] <= 65536
    assert likeliest["occupancy"] in range(1, 9)
    assert second["kernels"] == first["kernels"]
    assert user.query("SELECT count(*) FROM kernels") == [(2,)]
    assert (
        "registers     shared  occupancy     spills"
        in user.command("tune", "in.yaml", *flags).stdout
    )


@needs_triton
@pytest.mark.parametrize(
    ("flag", "status"), [("--timeout=0.01", "hung"), ("--memory=0.01", "memory")]
)
def test_a_compiler_past_its_limit_is_ended(tmp_path, flag, status):
    flags = "--dry-run", "--arch", "gfx942", "--show", "1", flag
    (result,) = User(tmp_path).tune([Shape(512, 512, 512)], *flags)
    assert result["kernels"][0]["status"] == status
