// Everything that differs between vendors and architectures in device code: the runtime's names,
// the copy into shared memory, and the matrix instructions.
#pragma once

#include <type_traits>

#if defined(GEMM_CORE_VENDOR_ROCM)
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
#define GEMM_CORE_ARGUMENT const
#define GEMM_CORE_BOUNDS(threads, blocks) __launch_bounds__(threads)
#else
#include <cuda_runtime.h>
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 750
#error "gemm-core needs sm_75 or later: set CMAKE_CUDA_ARCHITECTURES, or GEMM_CORE_CUDA=OFF"
#endif
#define GPU(name) cuda##name
#define GEMM_CORE_ARGUMENT const __grid_constant__
#define GEMM_CORE_BOUNDS(threads, blocks) __launch_bounds__(threads, blocks)
#endif

#define GEMM_CORE_DEVICE __device__ __forceinline__

// Tests for an AMD instruction by asking the compiler, so generic targets and later GPUs need no
// list.
#if defined(__HIP_DEVICE_COMPILE__)
#define GEMM_CORE_AMD_HAS(name) __has_builtin(__builtin_amdgcn_##name)
#else
#define GEMM_CORE_AMD_HAS(name) 0
#endif

#include "common/elements.hpp"

namespace gemm_core::kernels {

// The unit in which operands move: 16 bytes of one row of a or column of b, consecutive in k.
struct alignas(16) Chunk {
  uint32_t word[4];
};

template <typename Element, int kCount>
struct alignas(sizeof(Element) * kCount < 16 ? sizeof(Element) * kCount : 16) Vector {
  Element at[kCount];
};

// Reads a chunk as an array of `Part`, and returns one element.
template <typename Part>
GEMM_CORE_DEVICE Part part_of(const Chunk& chunk, int index) {
  Part part;
  __builtin_memcpy(&part, reinterpret_cast<const char*>(&chunk) + index * sizeof part, sizeof part);
  return part;
}

// Single instructions, and the runtime calls that differ in more than their prefix.
#if defined(GEMM_CORE_VENDOR_ROCM)
constexpr bool kIsRocm = true;
GEMM_CORE_DEVICE float half_to_float(uint16_t bits) { return bit_cast<_Float16>(bits); }
GEMM_CORE_DEVICE uint16_t float_to_half(float value) {
  return bit_cast<uint16_t>(static_cast<_Float16>(value));
}
GEMM_CORE_DEVICE uint32_t exchange(uint32_t value, int mask) { return __shfl_xor(value, mask, 32); }
GEMM_CORE_DEVICE float quick_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
GEMM_CORE_DEVICE float quick_reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
GEMM_CORE_DEVICE unsigned opaque(unsigned value) {
  asm volatile("" : "+v"(value));
  return value;
}
inline bool copies_async(const hipFuncAttributes&) { return false; }
inline hipError_t allow_shared_bytes(const void*, int) { return hipSuccess; }
#else
constexpr bool kIsRocm = false;
GEMM_CORE_DEVICE float half_to_float(uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
GEMM_CORE_DEVICE uint16_t float_to_half(float value) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
GEMM_CORE_DEVICE uint32_t exchange(uint32_t value, int mask) {
  return __shfl_xor_sync(~0u, value, mask);
}
GEMM_CORE_DEVICE float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
GEMM_CORE_DEVICE float quick_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
GEMM_CORE_DEVICE unsigned opaque(unsigned value) {
  asm volatile("" : "+r"(value));
  return value;
}
// Returns the value that kCopiesAsync had when this kernel was compiled.
inline bool copies_async(const cudaFuncAttributes& kernel) { return kernel.ptxVersion >= 80; }
inline cudaError_t allow_shared_bytes(const void* kernel, int bytes) {
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
}
#endif

// Copies from global to shared memory that pass through no register.
#if __CUDA_ARCH__ >= 800
constexpr bool kCopiesAsync = true;
GEMM_CORE_DEVICE void copy_chunk_or_zero(char* shared, const char* global, bool inside) {
  const uint32_t address = __cvta_generic_to_shared(shared);
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
               :
               : "r"(address), "l"(global), "r"(inside ? 16 : 0));
}
GEMM_CORE_DEVICE void close_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kGroups>
GEMM_CORE_DEVICE void await_all_copy_groups_but() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kGroups) : "memory");
}
#else
constexpr bool kCopiesAsync = false;
__device__ void copy_chunk_or_zero(char* shared, const char* global, bool inside);
__device__ void close_copy_group();
template <int kGroups>
__device__ void await_all_copy_groups_but();
#endif

template <typename Element>
using SumOf = decltype(widen(Element{}));

GEMM_CORE_DEVICE int32_t dot_of_bytes(uint32_t a, uint32_t b, int32_t sum) {
#if defined(__CUDA_ARCH__)
  return __dp4a(static_cast<int>(a), static_cast<int>(b), sum);
#elif GEMM_CORE_AMD_HAS(sdot4)
  return __builtin_amdgcn_sdot4(a, b, sum, false);
#else
  uint32_t total = sum;
  for (int bit = 0; bit < 32; bit += 8) total += int8_t(a >> bit) * int8_t(b >> bit);
  return total;
#endif
}

struct Place {
  int line, chunk;
};

struct Cell {
  int row, column;
};

// The base of the Multipliers in which each lane loads one chunk.
struct ChunkPerLane {
  using Fragment = Chunk;
  static GEMM_CORE_DEVICE Chunk load(const char* panel, int offset) {
    return *reinterpret_cast<const Chunk*>(panel + offset);
  }
};

// Multiplies one step with a wave of kLanes threads: kRows lines of a times kColumns lines of b,
// kChunks chunks deep. Each lane loads its fragments from a_place and b_place, and holds the kSums
// sums of the cells that cell() names. Lanes may take k in any order on which a and b agree.
//
// This general form uses plain multiply-adds. The specializations below use matrix instructions.
template <typename Element>
struct Multiplier : ChunkPerLane {
  static constexpr int kLanes = 32, kRows = 4, kColumns = 8, kChunks = 1, kSums = 1;
  static constexpr int kUnroll = 1;
  using Sums = SumOf<Element>[kSums];

  // Lanes that differ in bit 0 share their row, and in bit 1 their column: NVIDIA's shared memory
  // then serves 16 lanes in a cycle, not 8.
  static GEMM_CORE_DEVICE Cell cell(int lane, int) {
    return {(lane >> 1 & 1) | (lane >> 3 & 2), (lane & 1) | (lane >> 1 & 6)};
  }
  static GEMM_CORE_DEVICE Place a_place(int lane) { return {cell(lane, 0).row, 0}; }
  static GEMM_CORE_DEVICE Place b_place(int lane) { return {cell(lane, 0).column, 0}; }

  static GEMM_CORE_DEVICE void multiply(Sums& sums, const Chunk& a, const Chunk& b) {
    constexpr int kTerms = sizeof(Element) == 1 ? 4 : 16 / sizeof(Element);
#pragma unroll
    for (int i = 0; i < kTerms; ++i) {
      if constexpr (std::is_same_v<Element, int8_t>) {
        sums[0] = dot_of_bytes(a.word[i], b.word[i], sums[0]);
      } else if constexpr (std::is_same_v<Element, Float16>) {
        sums[0] += half_to_float(part_of<uint16_t>(a, i)) * half_to_float(part_of<uint16_t>(b, i));
      } else {
        sums[0] += widen(part_of<Element>(a, i)) * widen(part_of<Element>(b, i));
      }
    }
  }
};

#if defined(__CUDA_ARCH__)

// NVIDIA's Multiplier: two mma instructions of 16 x 8 side by side.
template <typename Element>
struct Mma {
  static constexpr int kLanes = 32, kRows = 16, kColumns = 16, kChunks = 2, kSums = 8, kUnroll = 8;
  using Sums = SumOf<Element>[kSums];
  using Fragment = Chunk;

  static GEMM_CORE_DEVICE Cell cell(int lane, int sum) {
    return {lane / 4 + sum / 2 % 2 * 8, lane % 4 * 2 + sum % 2 + sum / 4 * 8};
  }
  static GEMM_CORE_DEVICE Place a_place(int lane) { return {lane % 16, lane / 16}; }
  static GEMM_CORE_DEVICE Place b_place(int lane) {
    return {lane % 8 + lane / 16 * 8, lane / 8 % 2};
  }

  static GEMM_CORE_DEVICE Chunk load(const char* panel, int offset) {
    const uint32_t address = __cvta_generic_to_shared(panel) + offset;
    Chunk to;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to.word[0]), "=r"(to.word[1]), "=r"(to.word[2]), "=r"(to.word[3])
                 : "r"(address));
    return to;
  }

  static GEMM_CORE_DEVICE void multiply(Sums& sums, const Chunk& a, const Chunk& b) {
    multiply_half(sums, a.word, b.word);
    multiply_half(sums + 4, a.word, b.word + 2);
  }

  static GEMM_CORE_DEVICE void multiply_half(SumOf<Element>* sums, const uint32_t* a,
                                             const uint32_t* b) {
#define GEMM_CORE_MMA(form, sum_register)                                                          \
  asm("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"  \
      : sum_register(sums[0]), sum_register(sums[1]), sum_register(sums[2]), sum_register(sums[3]) \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    if constexpr (std::is_same_v<Element, int8_t>) {
      GEMM_CORE_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
    } else if constexpr (std::is_same_v<Element, BFloat16>) {
      GEMM_CORE_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
    } else if constexpr (__CUDA_ARCH__ >= 800) {
      GEMM_CORE_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
    } else {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
            " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(b[i]));
      }
    }
#undef GEMM_CORE_MMA
  }
};

template <>
struct Multiplier<Float16> : Mma<Float16> {};

#if __CUDA_ARCH__ >= 800
template <>
struct Multiplier<BFloat16> : Mma<BFloat16> {};
template <>
struct Multiplier<int8_t> : Mma<int8_t> {};

template <>
struct Multiplier<double> : ChunkPerLane {
  static constexpr int kLanes = 32, kRows = 8, kColumns = 8, kChunks = 4, kSums = 2, kUnroll = 2;
  using Sums = double[kSums];

  // Neighbouring lines would meet in the same banks, so lanes take lines 4 apart.
  static GEMM_CORE_DEVICE int line_of(int index) { return index / 2 + index % 2 * 4; }
  static GEMM_CORE_DEVICE Cell cell(int lane, int sum) {
    return {line_of(lane / 4), line_of(lane % 4 * 2 + sum)};
  }
  static GEMM_CORE_DEVICE Place a_place(int lane) { return {line_of(lane / 4), lane % 4}; }
  static GEMM_CORE_DEVICE Place b_place(int lane) { return a_place(lane); }

  static GEMM_CORE_DEVICE void multiply(Sums& sums, const Chunk& a, const Chunk& b) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
          : "+d"(sums[0]), "+d"(sums[1])
          : "d"(part_of<double>(a, i)), "d"(part_of<double>(b, i)));
    }
  }
};
#endif

#elif defined(__HIP_DEVICE_COMPILE__)

template <typename Element, int kCount>
using Registers = Element __attribute__((ext_vector_type(kCount)));

// The base of AMD's Multipliers. MFMA and WMMA multiply 16 x 16, with a line for each of 16 lanes.
// Further groups of 16 lanes take further chunks, or the same ones. A lane's sums lie in one
// column.
template <typename Element, int kWave, int kDepth, bool kGroupsShareChunks, bool kRowsInterleave>
struct AmdMatrix : ChunkPerLane {
  static constexpr int kLanes = kWave, kRows = 16, kColumns = 16, kChunks = kDepth, kUnroll = 1;
  static constexpr int kGroups = kLanes / 16, kSums = 16 / kGroups;
  using Sums = Registers<SumOf<Element>, kSums>;

  static GEMM_CORE_DEVICE Cell cell(int lane, int sum) {
    return {kRowsInterleave ? sum * kGroups + lane / 16 : lane / 16 * kSums + sum, lane % 16};
  }
  static GEMM_CORE_DEVICE Place a_place(int lane) {
    return {lane % 16, kGroupsShareChunks ? 0 : lane / 16};
  }
  static GEMM_CORE_DEVICE Place b_place(int lane) { return a_place(lane); }
};

#if GEMM_CORE_AMD_HAS(mfma_f32_16x16x16f16)

#define GEMM_CORE_MFMA(Element, form, ...)                                                         \
  template <>                                                                                      \
  struct Multiplier<Element> : AmdMatrix<Element, 64, 4, false, sizeof(Element) == 8> {            \
    static GEMM_CORE_DEVICE void multiply(Sums& sums, const Chunk& a, const Chunk& b) {            \
      using Part = __VA_ARGS__;                                                                    \
      _Pragma("unroll") for (int i = 0; i < int{16 / sizeof(Part)}; ++i) {                         \
        sums =                                                                                     \
            __builtin_amdgcn_mfma_##form(part_of<Part>(a, i), part_of<Part>(b, i), sums, 0, 0, 0); \
      }                                                                                            \
    }                                                                                              \
  }
GEMM_CORE_MFMA(float, f32_16x16x4f32, float);
GEMM_CORE_MFMA(Float16, f32_16x16x16f16, Registers<_Float16, 4>);
// The compiler offers each form on all of CDNA, so these go by name.
#if defined(__gfx908__)
GEMM_CORE_MFMA(BFloat16, f32_16x16x8bf16, Registers<short, 2>);
#else
GEMM_CORE_MFMA(BFloat16, f32_16x16x16bf16_1k, Registers<short, 4>);
GEMM_CORE_MFMA(double, f64_16x16x4f64, double);
#endif
#if defined(__gfx908__) || defined(__gfx90a__)
GEMM_CORE_MFMA(int8_t, i32_16x16x16i8, int32_t);
#else
GEMM_CORE_MFMA(int8_t, i32_16x16x32_i8, int64_t);
#endif

#elif GEMM_CORE_AMD_HAS(wmma_f32_16x16x16_f16_w32_gfx12)

#define GEMM_CORE_WMMA(Element, form, Part)                                             \
  template <>                                                                           \
  struct Multiplier<Element> : AmdMatrix<Element, 32, 2, false, false> {                \
    static GEMM_CORE_DEVICE void multiply(Sums& sums, const Chunk& a, const Chunk& b) { \
      sums = __builtin_amdgcn_wmma_##form(bit_cast<Registers<Part, 8>>(a),              \
                                          bit_cast<Registers<Part, 8>>(b), sums);       \
    }                                                                                   \
  }
GEMM_CORE_WMMA(Float16, f32_16x16x16_f16_w32_gfx12, _Float16);
GEMM_CORE_WMMA(BFloat16, f32_16x16x16_bf16_w32_gfx12, short);

template <>
struct Multiplier<int8_t> : AmdMatrix<int8_t, 32, 2, false, false> {
  static GEMM_CORE_DEVICE void multiply(Sums& sums, const Chunk& a, const Chunk& b) {
    using Part = Registers<int, 2>;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      sums = __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(true, part_of<Part>(a, i), true,
                                                              part_of<Part>(b, i), sums, false);
    }
  }
};

#elif GEMM_CORE_AMD_HAS(wmma_f32_16x16x16_f16_w32)

// RDNA 3 wants all 16 elements of a line in both halves of the wave.
#define GEMM_CORE_WMMA(Element, form, Part)                                                   \
  template <>                                                                                 \
  struct Multiplier<Element> : AmdMatrix<Element, 32, 2, true, true> {                        \
    using Fragment = Registers<Part, 16>;                                                     \
    static GEMM_CORE_DEVICE Fragment load(const char* panel, int offset) {                    \
      return bit_cast<Fragment>(Vector<Chunk, 2>{                                             \
          {ChunkPerLane::load(panel, offset), ChunkPerLane::load(panel, offset ^ 16)}});      \
    }                                                                                         \
    static GEMM_CORE_DEVICE void multiply(Sums& sums, const Fragment& a, const Fragment& b) { \
      sums = __builtin_amdgcn_wmma_##form(a, b, sums);                                        \
    }                                                                                         \
  }
GEMM_CORE_WMMA(Float16, f32_16x16x16_f16_w32, _Float16);
GEMM_CORE_WMMA(BFloat16, f32_16x16x16_bf16_w32, short);

template <>
struct Multiplier<int8_t> : AmdMatrix<int8_t, 32, 1, true, true> {
  static GEMM_CORE_DEVICE void multiply(Sums& sums, const Chunk& a, const Chunk& b) {
    using Part = Registers<int, 4>;
    sums = __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, bit_cast<Part>(a), true,
                                                      bit_cast<Part>(b), sums, false);
  }
};

#endif
#endif

}  // namespace gemm_core::kernels
