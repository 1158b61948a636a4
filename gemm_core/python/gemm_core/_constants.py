"""The values of <gemm_core/types.h>."""

DTYPES = {"float32": 1, "float16": 2, "bfloat16": 3}
DTYPE_NAMES = {code: name for name, code in DTYPES.items()}
ACTIVATIONS = {None: 0, "relu": 1, "gelu": 2}
HOST, ROCM, CUDA = range(3)
MEMORY_NAMES = {HOST: "host", ROCM: "rocm", CUDA: "cuda"}
