// Validates shapes and strides, and detects overlap.
#include "tensor.hpp"

namespace gemm_core {
namespace {

constexpr int64_t kMaxElements = int64_t{1} << 58;

// The range of bytes that a tensor touches, with addresses taken modulo some period.
struct Band {
  uint64_t start, width;
};

Band band_of(const Tensor& tensor, const void* data, uint64_t period) {
  const uint64_t size = element_size(tensor.dtype);
  Band band{(reinterpret_cast<uintptr_t>(data) - tensor.bytes_below) % period, size};
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const uint64_t step = std::abs(tensor.strides[axis]) * size;
    if (step % period != 0) band.width += step * (tensor.shape[axis] - 1);
  }
  return band;
}

// Returns whether two tensors interleave without sharing a byte, as two blocks of columns of one
// matrix do, or its even and its odd rows.
bool are_interleaved(const Tensor& left, const void* left_data, const Tensor& right,
                     const void* right_data) {
  for (const int64_t stride : left.strides) {
    const uint64_t period = std::abs(stride) * element_size(left.dtype);
    if (period == 0) continue;
    const Band one = band_of(left, left_data, period), other = band_of(right, right_data, period);
    const uint64_t distance = (other.start + period - one.start) % period;
    if (one.width <= distance && distance + other.width <= period) return true;
  }
  return false;
}

}  // namespace

std::string to_string(const Shape& shape) {
  Strings lengths;
  for (const int64_t length : shape) lengths.push_back(std::to_string(length));
  return "(" + join(lengths, ", ") + (shape.size() == 1 ? ",)" : ")");
}

const char* dtype_name(gemm_core_dtype dtype) {
  static constexpr const char* kNames[] = {
      nullptr, "float32",       "float16",     "bfloat16",        "float64",        "int8",
      "int32", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"};
  return static_cast<size_t>(dtype) < std::size(kNames) ? kNames[dtype] : nullptr;
}

int64_t checked_count(const Shape& shape, const std::string& name) {
  int64_t count = 1;
  for (const int64_t length : shape) {
    if (length < 0) throw_invalid(name + " has a negative length in its shape " + to_string(shape));
    if (length > kMaxElements / count)
      throw_invalid(name + " has too many elements: " + to_string(shape));
    count *= std::max<int64_t>(length, 1);
  }
  return std::count(shape.begin(), shape.end(), 0) > 0 ? 0 : count;
}

Tensor::Tensor(const gemm_core_tensor& given, const char* tensor_name)
    : name(tensor_name),
      dtype(given.dtype),
      memory(platform_of(given.memory).memory),
      device(given.device),
      alignment(alignment_of(given)),
      shape(given.shape, given.shape + given.ndim),
      strides(given.ndim),
      count(checked_count(shape, name)) {
  if (!dtype_name(dtype)) {
    throw_invalid(name + " must be float64, float32, float16, bfloat16, FP8, int8 or int32");
  }
  if (device < 0) throw_invalid(name + " has a negative device index");
  if (count > 0 && alignment < element_size(dtype)) {
    throw_invalid(name + " must be aligned to the size of its elements");
  }
  int64_t dense = 1, below = 0, above = 0;
  for (int axis = given.ndim - 1; axis >= 0 && count > 0; dense *= shape[axis--]) {
    if (shape[axis] == 1) continue;
    const int64_t stride = strides[axis] = given.strides ? given.strides[axis] : dense;
    const int64_t limit = (kMaxElements - below - above) / (shape[axis] - 1);
    if (stride > limit || stride < -limit)
      throw_invalid(name + " has strides beyond any address space");
    (stride < 0 ? below : above) += std::abs(stride) * (shape[axis] - 1);
  }
  bytes_below = below * element_size(dtype);
  bytes_above = (above + 1) * element_size(dtype);
}

bool Tensor::same_layout_as(const Tensor& other) const {
  return dtype == other.dtype && shape == other.shape && strides == other.strides;
}

// Returns whether two elements may have one address. They cannot if each stride is larger than the
// extent of all smaller strides.
bool Tensor::may_overlap_itself() const {
  for (size_t axis = 0; axis < shape.size() && count > 0; ++axis) {
    int64_t reach = 0;
    for (size_t other = 0; other < shape.size(); ++other) {
      if (other == axis || std::abs(strides[other]) > std::abs(strides[axis])) continue;
      reach += std::abs(strides[other]) * (shape[other] - 1);
    }
    if (shape[axis] > 1 && std::abs(strides[axis]) <= reach) return true;
  }
  return false;
}

bool may_overlap(const Tensor& left, const void* left_data, const Tensor& right,
                 const void* right_data) {
  if (!left_data || !right_data || left.count == 0 || right.count == 0) return false;
  const auto one = reinterpret_cast<uintptr_t>(left_data);
  const auto other = reinterpret_cast<uintptr_t>(right_data);
  return one - left.bytes_below < other + right.bytes_above &&
         other - right.bytes_below < one + left.bytes_above &&
         !are_interleaved(left, left_data, right, right_data);
}

}  // namespace gemm_core
