"""GEMM problems in PyTorch's terms: the files that list them, and operands to run them on."""

from gemm_core._dtypes import default_result_type, parse_dtype
from gemm_core.shapes.files import ShapeList, read_shapes, shapes_file_text
from gemm_core.shapes.random_operands import operands
from gemm_core.shapes.shape import Shape

__all__ = [
    "Shape",
    "ShapeList",
    "default_result_type",
    "operands",
    "parse_dtype",
    "read_shapes",
    "shapes_file_text",
]
