"""Shapes, the files that list them, and their operands."""

import gzip
import re
import sys

import numpy as np
import pytest

import gemm_core as gc
from gemm_core._constants import HOST
from gemm_core._device import Device
from gemm_core.shapes import Shape, operands, parse_dtype, read_shapes, shapes_file_text

TWO = [Shape(17, 5120, 4096), Shape(983, 5120, 4096)]


@pytest.fixture
def read(tmp_path):
    def read(content, **defaults):
        path = tmp_path / "sizes"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_shapes([path], **defaults)

    return read


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("float16", "fp16 Half torch.float16 f16_r R_16F CUDA_R_16F"),
        ("bfloat16", "bf16 BFloat16 HIP_R_16BF"),
        ("int32", "i_r32 np.int32"),
        ("float8_e4m3fn", "fp8 Float8_e4m3fn f8_r"),
        ("float8_e5m2fnuz", "tl.float8e5b16 R_8F_E5M2_FNUZ"),
    ],
)
def test_every_spelling_of_a_type_is_understood(name, spellings):
    assert {parse_dtype(word) for word in spellings.split()} == {name}


@pytest.mark.parametrize(
    "content",
    [
        "M,N,K\n17,5120,4096\n983,5120,4096\n",
        "\ufeffsep=;\r\nOur sizes;;\r\n;;\r\nm;n;k\r\n17;5120;4096\r\n;;\r\n983;5120,0;4 096",
        'layer,K (depth),N,M\nup,"4,096",5.12E+03,17\n"a\nb",4096,5120.0,983\nTotal,8192,,1000\n',
        "M\tN\tK\r17\t5120\t4096\r983\t5120\t4096\r".encode("utf-16"),
        "Größen\nM;N;K\n17;5120;4096\n983;5120;4096\nStand: März\n".encode("cp1252"),
        "| M | N | K |\n|---|---|--:|\n| 17 | 5120 | 4096 |\n| 983 | 5120 | 4096 |\n",
        "  M    N    K\n 17 5120 4096\n983 5120 4096\n",
        "# tokens first\n17x5120x4096\n983 5120 4096\n",
        gzip.compress(b"M,N,K\n17,5120,4096\n") + gzip.compress(b"983,5120,4096\n"),
        "```\n- {'M': 17, 'N': 5120, 'K': 4096} # 3 TFLOPS\n\n- {M: 983, N: 5120, K: 4096}\n```",
        "- &first\n  M: 17\n  N: 5120\n  K: 4096\n- <<: *first\n  M: 983\n",
        "  - {M:017,N:5120,K:4096}#a\r\n- {M : 983,\tN: 05120, K: 4096, }\r\n\t# b\r\n",
        "- {M: 17, N: 5120, K: 4096}\n\t- {\u2018M\u2019:\xa0983, N: 5120, K: 4096}",
        '[{"m": 17, "n": 5120, "k": 4096}, {"M": 983, "N": 5120, "K": 4096}]',
        "transA,transB,m,n,k\nN,N,5120,17,4096\nN,N,5120,983,4096\n",
        "function,M,N,K\nrocblas_hgemm,17,5120,4096\nrocblas_gemm_ex,983,5120,4096\n",
    ],
    ids=range(16),
)
def test_every_form_gives_the_same_shapes(read, content):
    assert read(content).shapes == TWO


def test_t_is_row_major_for_tune_gemm_and_a_transpose_for_blas(read):
    linear = [Shape(17, 256, 512, col_b=True)]
    assert read("- {M: 17, N: 256, K: 512, rowMajorA: T, rowMajorB: N}").shapes == linear
    assert read("trans,M,N,K,TFLOPS,us\nTN,17,256,512,1.5,3\n").shapes == linear
    assert read("transA,transB,M,N,K\nT,N,256,17,512\n").shapes == linear


def test_further_yaml_keys_are_the_config(read):
    (shape,) = read("- {M: 1, N: 2, K: 3, 'SPLIT_K': 4, schedule_hint: 'none'}").shapes
    assert shape.config == {"SPLIT_K": 4, "schedule_hint": "none"}


def test_yaml_without_pyyaml_says_what_to_install(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "yaml", None)
    with pytest.raises(ValueError, match="install PyYAML"):
        read("- {M: 17, N: 5120, K: 4096}\n")


def test_default_types_apply_only_where_a_file_gives_none(read):
    text = "M,N,K,dtype\n1,2,3,\n1,2,3,int8\n1,2,3,fp8\n"
    shapes = read(text, dtype_a="bf16", dtype_d="fp32").shapes
    assert [(shape.dtype_b, shape.dtype_d) for shape in shapes] == [
        ("bfloat16", "float32"),
        ("int8", "int32"),
        ("float8_e4m3fn", "bfloat16"),
    ]


def test_equal_shapes_merge_and_what_cannot_run_is_noted(read):
    shapes, notes = read("M,N,K,calls,type\n1,2,3,4,fp16\n1,2,3,5,half\n1,2,3,1,f32_c\n")
    assert [(shape, shape.calls) for shape in shapes] == [(Shape(1, 2, 3), 9)]
    assert [note.partition("sizes")[2] for note in notes] == [
        ":4: left out: gemm-core has no complex64"
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("M,N,K\n1,2,3\n1,2\n", "sizes:3: K must be given"),
        ("M,N,K\n1,two,3\n", "sizes:2: N: must be a whole number, not 'two'"),
        ("M;N;K\n1;4.096;3\n", "sizes:2: N: is 4.096, which may or may not mean thousands"),
        ("M,N,K\n1,4,096,3\n", "sizes:2: this row has more cells"),
        ("M,N,K\n#REF!,2,3\n", "sizes:2: M: must be a whole number, not '#REF!'"),
        ("M,N,K\n0,2,3\n", "sizes:2: m must be from 1"),
        ("M,N,K,dtype\n1,2,3,fp17\n", "sizes:2: dtype: 'fp17' is not a type"),
        ("\n- {M: 1, N: 2, K: 3, rowMajorA: R}", "sizes:2: rowMajorA: must be true or false"),
        ('{"version": 2, "shapes": []}', "format version 2"),
        ('{"shapes": [\n{"m": 1,', "sizes:2: not valid JSON"),
        (gzip.compress(b"M,N,K\n1,2,3\n")[:-9], "ends early"),
        (b"PK\x03\x04", "save this workbook as CSV"),
    ],
    ids=range(12),
)
def test_bad_input_is_reported_with_its_file_and_line(read, content, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(content)


FULL = Shape(
    *(3, 5, 4, 2, "float32", "float32", "float32"),
    **{"col_b": True, "bias": True, "activation": "relu", "with_c": True, "calls": 7},
    **{"scale_a": "vector", "scale_b": "scalar", "ld_a": 6, "stride_b": 0, "dtype_bias": "float16"},
)


def test_a_shapes_file_keeps_everything(read):
    shapes = [FULL, *TWO]
    assert list(map(vars, read(shapes_file_text(shapes)).shapes)) == list(map(vars, shapes))


def test_packed_layouts_and_fp8_encodings_have_one_form():
    assert Shape(2, 3, 4, 5, ld_a=4, stride_a=8, dtype_bias="float32") == Shape(2, 3, 4, 5)
    ocp = Shape(1, 1, 1, dtype_a="float8_e4m3fn", dtype_b="float8_e5m2")
    assert ocp.for_arch("gfx942").dtype_b == "float8_e5m2fnuz"
    assert ocp.for_arch("gfx942").for_arch("sm_90") == ocp


def test_operands_have_the_shapes_layout_and_epilogue():
    call = operands(FULL, Device(HOST, 0))
    gc.matmul(**call)
    a, b, c, bias, scale_a, scale_b, out = (
        np.from_dlpack(call[name]) for name in ("a", "b", "c", "bias", "scale_a", "scale_b", "out")
    )
    assert (a.strides, b.strides, bias.dtype) == ((72, 24, 4), (0, 4, 16), np.float16)
    expected = np.maximum(scale_a[:, None] * scale_b * (a @ b) + c + bias, 0)
    np.testing.assert_allclose(out, expected, atol=1e-5)
    assert out.any()


def test_a_line_of_wide_gaps_is_refused(read):
    gap = " " * 50_000
    with pytest.raises(ValueError, match="no table or list"):
        read(f"1{gap}2{gap}none\n")
