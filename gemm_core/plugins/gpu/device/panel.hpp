// Loads one step of k of a or b into a panel in shared memory. Whatever the operand's strides, a
// panel holds its lines (rows of a, or columns of b) with k contiguous, and zeros beyond the edges,
// so that one inner loop serves every layout.
#pragma once

#include "gpu/device/target.hpp"

namespace gemm_core::kernels {

// How an operand is loaded from global memory.
enum class LoadMode : int32_t {
  kChunks,        // k is contiguous and aligned: a chunk per load
  kFloat8Chunks,  // likewise, and the bytes become float16
  kWords,         // neighbouring lines are contiguous: 4 bytes per load, transposed in registers
  kElements,      // any strides: an element per load
};

struct OperandAccess {
  int64_t line_stride, depth_stride;  // in bytes
  LoadMode access;
};

// The float16 for each byte of one FP8 encoding.
using Float8Table = uint16_t[256];

// The part of an operand that one step of one block reads.
struct Window {
  const char* origin;
  int lines, depth;
  const uint16_t* float8_table;  // null unless the operand is FP8
};

// Loads beyond the edge read this, so that they need no branch.
static __device__ Chunk zero_chunk;

template <typename Value>
GEMM_CORE_DEVICE Value load_or_zero(const char* address, bool inside) {
  return *reinterpret_cast<const Value*>(inside ? address : reinterpret_cast<char*>(&zero_chunk));
}

// Returns a chunk's byte offset in a panel. The XOR spreads 8 lines over all memory banks.
template <int kChunks>
GEMM_CORE_DEVICE int panel_offset(int line, int chunk) {
  return (line * kChunks + (chunk ^ (line & 7))) * int{sizeof(Chunk)};
}

// Moves one thread's share of a panel from global to shared memory.
template <typename Element, int kLines, int kChunks, int kThreads>
class PanelLoader {
 public:
  static constexpr int kBytes = kLines * kChunks * sizeof(Chunk);

  // Starts the loads into registers. Other work can hide their latency until store().
  GEMM_CORE_DEVICE void fetch(const OperandAccess& operand, const Window& window) {
    const LoadMode access = access_for(operand, window);
    if (access == LoadMode::kChunks) {
      fetch_chunks<Chunk>(operand, window);
    } else if (kTakesFloat8 && access == LoadMode::kFloat8Chunks) {
      fetch_chunks<Vector<uint32_t, 2>>(operand, window);
    } else if (!kIsNarrow || access == LoadMode::kWords) {
      fetch_words(operand, window);
    }
  }

  // Writes what fetch() loaded to the panel.
  GEMM_CORE_DEVICE void store(const OperandAccess& operand, const Window& window,
                              char* panel) const {
    const LoadMode access = access_for(operand, window);
    if (access == LoadMode::kChunks) {
#pragma unroll
      for (int i = 0; i < kShare; ++i) *own_chunk(panel, i) = held_[i];
    } else if (kTakesFloat8 && access == LoadMode::kFloat8Chunks) {
      store_float8(window, panel);
    } else if (!kIsNarrow || access == LoadMode::kWords) {
      store_words(operand, panel);
    } else {
      copy_elements(operand, window, panel);
    }
  }

  // Loads and stores in one step, on GPUs with asynchronous copies.
  GEMM_CORE_DEVICE void copy(const OperandAccess& operand, const Window& window, char* panel) {
    const LoadMode access = access_for(operand, window);
    if (access == LoadMode::kChunks) {
      for_own_chunks<Chunk>(operand, window, [&](int i, const char* source, bool inside) {
        copy_chunk_or_zero(reinterpret_cast<char*>(own_chunk(panel, i)), source, inside);
      });
    } else if (kTakesFloat8 && access == LoadMode::kFloat8Chunks) {
      fetch_chunks<Vector<uint32_t, 2>>(operand, window);
      store_float8(window, panel);
    } else if (!kIsNarrow || access == LoadMode::kWords) {
      fetch_words(operand, window);
      store_words(operand, panel);
    } else {
      copy_elements(operand, window, panel);
    }
  }

 private:
  static constexpr bool kTakesFloat8 = std::is_same_v<Element, Float16>;
  static constexpr bool kIsNarrow = sizeof(Element) < 4;
  static constexpr int kPerChunk = sizeof(Chunk) / sizeof(Element);
  static constexpr int kPerWord = kIsNarrow ? 4 / sizeof(Element) : 1;
  static constexpr int kBits = 32 / kPerWord;
  static constexpr int kShare = kLines * kChunks / kThreads;
  static constexpr int kLinesAtOnce = kThreads / kChunks;
  static_assert(kChunks % 8 == 0 && kLinesAtOnce % 8 == 0 && kLines % kLinesAtOnce == 0);
  static_assert(kShare % kPerWord == 0);

  // Returns how to load this step. The last step may end within a chunk, and then needs single
  // elements.
  static GEMM_CORE_DEVICE LoadMode access_for(const OperandAccess& operand, const Window& window) {
    return window.depth & (kPerChunk - 1) ? LoadMode::kElements : operand.access;
  }

  static GEMM_CORE_DEVICE Place along_depth(unsigned slot) {
    return {static_cast<int>(slot / kChunks), static_cast<int>(slot % kChunks)};
  }

  // Returns the thread's index, hidden from the optimizer. Otherwise the compiler keeps the address
  // of every access in registers across the main loop, and runs out of them.
  static GEMM_CORE_DEVICE unsigned unhoisted_thread() { return opaque(threadIdx.x) % kThreads; }

  // Returns a thread's place, such that neighbouring threads load neighbouring addresses. Each
  // takes kWidth lines.
  template <int kWidth>
  static GEMM_CORE_DEVICE Place nearest_first(const OperandAccess& operand, unsigned slot) {
    constexpr int kAcross = kLines / kWidth;
    if (kWidth == 1 && operand.line_stride > operand.depth_stride) return along_depth(slot);
    return {static_cast<int>(slot % kAcross * kWidth), static_cast<int>(slot / kAcross)};
  }

  static GEMM_CORE_DEVICE Chunk* chunk_at(char* panel, int line, int chunk) {
    return reinterpret_cast<Chunk*>(panel + panel_offset<kChunks>(line, chunk));
  }

  static GEMM_CORE_DEVICE Chunk* own_chunk(char* panel, int index) {
    const Place first = along_depth(threadIdx.x);
    return chunk_at(panel, first.line, first.chunk) + index * kThreads;
  }

  template <typename Stored, typename Visit>
  static GEMM_CORE_DEVICE void for_own_chunks(const OperandAccess& operand, const Window& window,
                                              Visit visit) {
    const Place first = along_depth(threadIdx.x);
    const char* source =
        window.origin + first.line * operand.line_stride + first.chunk * int{sizeof(Stored)};
    const int lines = first.chunk * kPerChunk < window.depth ? window.lines - first.line : 0;
#pragma unroll
    for (int i = 0; i < kShare; ++i, source += kLinesAtOnce * operand.line_stride) {
      visit(i, source, i * kLinesAtOnce < lines);
    }
  }

  template <typename Stored>
  GEMM_CORE_DEVICE void fetch_chunks(const OperandAccess& operand, const Window& window) {
    for_own_chunks<Stored>(operand, window, [&](int i, const char* source, bool inside) {
      const Stored stored = load_or_zero<Stored>(source, inside);
      __builtin_memcpy(&held_[i], &stored, sizeof stored);
    });
  }

  GEMM_CORE_DEVICE void store_float8(const Window& window, char* panel) const {
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      Chunk halves;
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const uint32_t pair = held_[i].word[word / 2] >> word % 2 * 16;
        halves.word[word] = window.float8_table[pair & 0xff] | window.float8_table[pair >> 8 & 0xff]
                                                                   << 16;
      }
      *own_chunk(panel, i) = halves;
    }
  }

  // Loads a word at a time. A word spans kPerWord lines, so one word for each k of a chunk makes
  // kPerWord chunks. An element of 4 or 8 bytes is a word of its own, whatever the strides.
  GEMM_CORE_DEVICE void fetch_words(const OperandAccess& operand, const Window& window) {
    using Word = std::conditional_t<sizeof(Element) == 8, uint64_t, uint32_t>;
    const unsigned thread = unhoisted_thread();
#pragma unroll
    for (int i = 0; i < kShare / kPerWord; ++i) {
      const Place place = nearest_first<kPerWord>(operand, thread + i * kThreads);
      const int first = place.chunk * kPerChunk;
      const int depth = place.line < window.lines ? window.depth - first : 0;
      const char* source =
          window.origin + place.line * operand.line_stride + first * operand.depth_stride;
      int64_t stride = operand.depth_stride;
      if (kIsNarrow && depth <= 0) {
        source = reinterpret_cast<char*>(&zero_chunk);
        stride = 0;
      }
#pragma unroll
      for (int k = 0; k < kPerChunk; ++k, source += stride) {
        const Word word = load_or_zero<Word>(source, kIsNarrow || k < depth);
        if constexpr (sizeof word == 8) {
          held_[i].word[2 * k] = word;
          held_[i].word[2 * k + 1] = word >> 32;
        } else {
          held_[i * kPerWord + k / 4].word[k % 4] = word;
        }
      }
    }
  }

  GEMM_CORE_DEVICE void store_words(const OperandAccess& operand, char* panel) const {
    const unsigned thread = unhoisted_thread();
#pragma unroll
    for (int i = 0; i < kShare / kPerWord; ++i) {
      const Place place = nearest_first<kPerWord>(operand, thread + i * kThreads);
#pragma unroll
      for (int line = 0; line < kPerWord; ++line) {
        Chunk chunk{};
#pragma unroll
        for (int k = 0; k < 4 * kPerWord; ++k) {
          const uint32_t word = held_[i * kPerWord + k / 4].word[k % 4];
          const uint32_t element = word >> line * kBits & ~0u >> (32 - kBits);
          chunk.word[k / kPerWord] |= element << k % kPerWord * kBits;
        }
        *chunk_at(panel, place.line + line, place.chunk) = chunk;
      }
    }
  }

  static GEMM_CORE_DEVICE void copy_elements(const OperandAccess& operand, const Window& window,
                                             char* panel) {
    using Bits = std::conditional_t<sizeof(Element) == 1, uint8_t, uint16_t>;
    const unsigned thread = unhoisted_thread();
#pragma unroll 1
    for (int i = 0; i < kShare; ++i) {
      const Place place = nearest_first<1>(operand, thread + i * kThreads);
      const int first = place.chunk * kPerChunk;
      const int depth = place.line < window.lines ? window.depth - first : 0;
      const char* source =
          window.origin + place.line * operand.line_stride + first * operand.depth_stride;
      Chunk chunk{};
      const auto gather = [&](auto read) {
#pragma unroll
        for (int k = 0; k < kPerChunk; ++k, source += operand.depth_stride) {
          chunk.word[k / kPerWord] |= uint32_t{read(k < depth)} << k % kPerWord * kBits;
        }
      };
      if (kTakesFloat8 && window.float8_table) {
        gather([&](bool in) { return window.float8_table[load_or_zero<uint8_t>(source, in)]; });
      } else {
        gather([&](bool in) { return load_or_zero<Bits>(source, in); });
      }
      *chunk_at(panel, place.line, place.chunk) = chunk;
    }
  }

  Chunk held_[kShare];
};

}  // namespace gemm_core::kernels
