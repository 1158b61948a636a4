// Lists GPUs, and reads their properties.
#pragma once

#include <map>
#include <mutex>

#include "common/solution.hpp"
#include "gpu/vendor/device_scope.hpp"
#include "gpu/vendor/markers.hpp"
#include "gpu/vendor/runtime.hpp"

namespace gemm_core {

// Returns the number of GPUs. Throws if there is none, since the ROCm libraries would abort or
// exit.
inline int count_devices() {
  int count = 0;
  const auto status = GPU(GetDeviceCount)(&count);
  if (status == GPU(Success) && count > 0) return count;
  static_cast<void>(GPU(GetLastError)());
  const bool plain = status == GPU(Success) || status == GPU(ErrorNoDevice);
  throw_unsupported(std::string("no ") + vendor::kName + " device" +
                    (plain ? "" : std::string(": ") + GPU(GetErrorString)(status)));
}

// Returns a device's properties. They are cached, because the query can take milliseconds and every
// new plan needs them.
inline const vendor::DeviceProperties& device_properties(int device) {
  static auto& known = *new std::map<int, vendor::DeviceProperties>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (const auto found = known.find(device); found != known.end()) return found->second;
  if (device >= count_devices()) {
    throw_unsupported(std::string("no ") + vendor::kName + " device " + std::to_string(device));
  }
  vendor::DeviceProperties properties;
  GPU_CALL(GetDeviceProperties, &properties, device);
  return known[device] = properties;
}

// Describes a GPU and a library for a tuning entry. `library` is empty for the built-in kernels.
// The number of compute units distinguishes a whole GPU from a partition of it.
inline TuningEnvironment gpu_environment(int device, const std::string& library) {
  const vendor::DeviceProperties& properties = device_properties(device);
  return {properties.name + (" (" + vendor::arch_of(properties)) + ", " +
              std::to_string(properties.multiProcessorCount) + " units)",
          (library.empty() ? "" : library + ", ") + vendor::runtime_text()};
}

// The base of every GPU back end's plan class.
template <typename Plan>
struct GpuPlan {
  static void check_device(int device) {
    Plan::check_arch(vendor::arch_of(device_properties(device)));
  }

  static void push_range(const char* name) { vendor::push_range(name); }
  static void pop_range() { vendor::pop_range(); }

  static void list_devices(gemm_core_device_visitor visit, void* context) {
    for (int index = 0, count = count_devices(); index < count; ++index) {
      const vendor::DeviceProperties& properties = device_properties(index);
      const std::string arch = vendor::arch_of(properties);
      const gemm_core_device_info device{sizeof device, vendor::kMemory, index, properties.name,
                                         arch.c_str()};
      visit(context, &device);
    }
  }
};

}  // namespace gemm_core
