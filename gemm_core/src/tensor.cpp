#include "tensor.hpp"

#include "common/text.hpp"

namespace gemm_core {
namespace {

constexpr size_t kFirstTensorSize = offsetof(gemm_core_tensor, strides) + sizeof(void*);
constexpr int64_t kMaxElements = int64_t{1} << 59;

}  // namespace

std::string to_string(const Shape& shape) {
  Strings lengths;
  for (const int64_t length : shape) lengths.push_back(std::to_string(length));
  return "(" + join(lengths, ", ") + (shape.size() == 1 ? ",)" : ")");
}

const char* dtype_name(gemm_core_dtype dtype) {
  switch (dtype) {
    case GEMM_CORE_FLOAT32:
      return "float32";
    case GEMM_CORE_FLOAT16:
      return "float16";
    case GEMM_CORE_BFLOAT16:
      return "bfloat16";
    default:
      return nullptr;
  }
}

void require_countable(const Shape& shape, const std::string& name) {
  int64_t count = 1;
  for (const int64_t length : shape) {
    if (length < 0) reject(name + " has a negative length in its shape " + to_string(shape));
    if (length > kMaxElements / count) reject(name + " has too many elements: " + to_string(shape));
    count *= std::max<int64_t>(length, 1);
  }
}

Tensor::Tensor(const gemm_core_tensor* pointer, const char* tensor_name) : name(tensor_name) {
  const gemm_core_tensor given = read_sized(pointer, kFirstTensorSize, tensor_name);
  data = given.data;
  dtype = given.dtype;
  memory = given.memory;
  device = given.device;
  if (!dtype_name(dtype)) reject(name + " must be float32, float16 or bfloat16");
  if (device < 0) reject(name + " has a negative device index");
  read_axes(given);
  if (!empty() && reinterpret_cast<uintptr_t>(data) % element_size(dtype) != 0) {
    reject(name + " must be aligned to the size of its elements");
  }
}

void Tensor::read_axes(const gemm_core_tensor& given) {
  if (given.ndim < 0 || given.ndim > GEMM_CORE_MAX_DIMS) {
    reject(name + " must have 0 to " + std::to_string(GEMM_CORE_MAX_DIMS) + " dimensions");
  }
  if (given.ndim > 0 && !given.shape) reject(name + ": shape must not be NULL");
  shape.assign(given.shape, given.shape + given.ndim);
  require_countable(shape, name);

  strides.resize(shape.size());
  int64_t dense = 1, below = 0, above = 0;
  for (int axis = given.ndim - 1; axis >= 0 && !empty(); dense *= shape[axis--]) {
    if (shape[axis] == 1) continue;
    const int64_t stride = strides[axis] = given.strides ? given.strides[axis] : dense;
    const int64_t limit = (kMaxElements - below - above) / (shape[axis] - 1);
    if (stride > limit || stride < -limit) reject(name + " has strides beyond any address space");
    (stride < 0 ? below : above) += std::abs(stride) * (shape[axis] - 1);
  }
  begin_ = reinterpret_cast<uintptr_t>(data) - below * element_size(dtype);
  end_ = reinterpret_cast<uintptr_t>(data) + (above + 1) * element_size(dtype);
}

bool Tensor::empty() const { return std::count(shape.begin(), shape.end(), 0) > 0; }

bool Tensor::same_elements_as(const Tensor& other) const {
  return data == other.data && dtype == other.dtype && shape == other.shape &&
         strides == other.strides;
}

bool Tensor::shares_addresses_with(const Tensor& other) const {
  if (!data || !other.data || empty() || other.empty()) return false;
  return begin_ < other.end_ && other.begin_ < end_;
}

// No two elements coincide if each stride steps over all that the smaller strides reach.
bool Tensor::may_overlap_itself() const {
  if (empty()) return false;
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) axes.emplace_back(std::abs(strides[axis]), shape[axis]);
  }
  std::sort(axes.begin(), axes.end());
  int64_t reach = 0;
  for (const auto& [stride, length] : axes) {
    if (stride <= reach) return true;
    reach += stride * (length - 1);
  }
  return false;
}

}  // namespace gemm_core
