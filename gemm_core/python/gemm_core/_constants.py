"""The constants of <gemm_core/types.h>, and the back ends in order of preference."""

DTYPE_SIZES = {
    "float32": 4,
    "float16": 2,
    "bfloat16": 2,
    "float64": 8,
    "int8": 1,
    "int32": 4,
    "float8_e4m3fn": 1,
    "float8_e5m2": 1,
    "float8_e4m3fnuz": 1,
    "float8_e5m2fnuz": 1,
}
DTYPE_NAMES = dict(enumerate(DTYPE_SIZES, start=1))
DTYPES = {name: code for code, name in DTYPE_NAMES.items()}
HOST, ROCM, CUDA = range(3)
MEMORY_NAMES = {HOST: "host", ROCM: "rocm", CUDA: "cuda"}
MEMORIES = {name: code for code, name in MEMORY_NAMES.items()}
BACKEND_MEMORIES = {
    **dict.fromkeys(["hipblaslt", "rocblas", "hip"], ROCM),
    **dict.fromkeys(["cublaslt", "cublas", "cuda"], CUDA),
    "cpu": HOST,
}
