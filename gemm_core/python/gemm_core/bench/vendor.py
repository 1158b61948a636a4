"""cuBLASLt or hipBLASLt called directly, with its heuristic's first kernel and none of our code."""

import ctypes
from ctypes import byref, c_float, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gemm_core.bench.layers import Layer, torch
from gemm_core.bench.results import UnavailableError

DATA_TYPES = {"float32": 0, "float16": 2, "bfloat16": 14, "float8_e4m3fn": 28}
GELU_BIAS = 36
MAX_WORKSPACE_BYTES = 1


@dataclass(frozen=True)
class LtApi:
    """The constants that differ between the headers of cuBLASLt and hipBLASLt."""

    prefix: str
    compute_32f: int
    transposed: int
    trans_a: int
    epilogue: int
    bias_pointer: int
    batch_count: int
    batch_stride: int
    workspace_bytes: int


CUBLASLT = LtApi("cublasLt", 68, 1, 3, 7, 8, 5, 6, 32 << 20)
HIPBLASLT = LtApi("hipblasLt", 2, 112, 0, 2, 3, 0, 1, 76 << 20)
LT_API = HIPBLASLT if torch.version.hip else CUBLASLT


def loaded_library(name: str) -> ctypes.CDLL:
    """Return the copy of a shared library that this process has already loaded."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        path = line.split(maxsplit=5)[-1]
        if Path(path).name.lower().startswith(f"{name.lower()}.so"):
            return ctypes.CDLL(path)
    raise UnavailableError(f"{name} is not loaded")


class VendorCall:
    """A layer's GEMM called directly in cuBLASLt or hipBLASLt, with the heuristic's first kernel.

    As column-major matrices, it is out' = w @ x'.
    """

    def __init__(self, layer: Layer, fused: bool) -> None:
        self.layer, shape = layer, layer.shape
        self.library = loaded_library(f"lib{LT_API.prefix}")
        self.function = getattr(self.library, f"{LT_API.prefix}Matmul")
        self.workspace = torch.empty(LT_API.workspace_bytes, dtype=torch.uint8, device="cuda")
        self.alpha, self.beta = c_float(1), c_float(0)
        self.created: list[tuple[str, c_void_p]] = []
        self.handle = self._create("")
        self.matmul = self._create("MatmulDesc", LT_API.compute_32f, DATA_TYPES["float32"])
        self._set("MatmulDesc", self.matmul, LT_API.trans_a, c_int32(LT_API.transposed))
        if fused:
            bias = c_void_p(layer.bias.data_ptr())
            self._set("MatmulDesc", self.matmul, LT_API.epilogue, c_int32(GELU_BIAS))
            self._set("MatmulDesc", self.matmul, LT_API.bias_pointer, bias)
        self.w = self._layout(shape.dtype, shape.k, shape.n)
        self.x = self._layout(shape.dtype, shape.k, shape.m)
        self.out = self._layout(shape.out_dtype, shape.n, shape.m)

        preference = self._create("MatmulPreference")
        limit = c_uint64(LT_API.workspace_bytes)
        self._set("MatmulPreference", preference, MAX_WORKSPACE_BYTES, limit)
        self.choice, found = (c_uint64 * 32)(), c_int32()  # a result begins with its algorithm
        query = self.handle, self.matmul, self.w, self.x, self.out, self.out, preference
        self._call("MatmulAlgoGetHeuristic", *query, 1, self.choice, byref(found))
        if not found.value:
            raise UnavailableError(f"{LT_API.prefix} has no kernel for {shape}")

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.library, LT_API.prefix + name)(*arguments):
            raise UnavailableError(f"{LT_API.prefix}{name} refuses {self.layer.shape} ({status})")

    def _create(self, kind: str, *arguments: object) -> c_void_p:
        created = c_void_p()
        self._call(f"{kind}Create", byref(created), *arguments)
        self.created.append((kind, created))
        return created

    def _set(self, kind: str, target: c_void_p, attribute: int, value: Any) -> None:
        size = c_size_t(ctypes.sizeof(value))
        self._call(f"{kind}SetAttribute", target, attribute, byref(value), size)

    def _layout(self, dtype: str, rows: int, columns: int) -> c_void_p:
        sizes = c_uint64(rows), c_uint64(columns), c_int64(rows)
        layout = self._create("MatrixLayout", DATA_TYPES[dtype], *sizes)
        if (batch := self.layer.shape.batch) > 1:
            self._set("MatrixLayout", layout, LT_API.batch_count, c_int32(batch))
            self._set("MatrixLayout", layout, LT_API.batch_stride, c_int64(rows * columns))
        return layout

    def arguments(self, weights: Any) -> list[c_void_p]:
        """Return the arguments for `function`, each as one machine word."""
        x, out = self.layer.x.data_ptr(), self.layer.out.data_ptr()
        words = [
            *(self.handle.value, self.matmul.value, ctypes.addressof(self.alpha)),
            *(weights.data_ptr(), self.w.value, x, self.x.value, ctypes.addressof(self.beta)),
            *(out, self.out.value, out, self.out.value, ctypes.addressof(self.choice)),
            *(self.workspace.data_ptr(), LT_API.workspace_bytes),
            torch.cuda.current_stream().cuda_stream,
        ]
        return [c_void_p(word) for word in words]

    def __call__(self, weights: Any) -> Any:
        self._call("Matmul", *self.arguments(weights))
        return self.layer.out

    def __enter__(self) -> "VendorCall":
        return self

    def __exit__(self, *_: object) -> None:
        torch.cuda.synchronize()
        for kind, created in reversed(self.created):
            self._call(f"{kind}Destroy", created)
