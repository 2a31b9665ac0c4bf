// The part of CUDA that the kernels use, and a twin of each function in ptx.cu.
#pragma once
#include <math.h>

#include <cstdint>
#include <cstring>
#include <utility>

#include "threads.h"

#define KERNEL static void
#define STAGED_KERNEL static void
#define DEVICE inline
#define TENSOR_CORES 1
#define __device__ static
#define __noinline__
#define __shared__ static __attribute__((section("cuda_shared")))
#define __syncthreads() emulator::synchronize_block(__COUNTER__)
#define __syncwarp() emulator::synchronize_warp()
#define threadIdx (emulator::Index{emulator::current_thread()})
#define blockIdx (emulator::Index{(unsigned)emulator::block})
#define gridDim (emulator::Index{(unsigned)emulator::blocks})

namespace emulator {

struct Index {
  unsigned x;
};

UNCHECKED unsigned current_thread() { return thread; }

// What a lane brings to a warp operation, and what it takes away.
struct Post {
  unsigned words[6];
  float sums[4];
  int partner;
};
static Post given[THREADS], taken[THREADS];

SWITCHING Post exchange(const Post& post, int kind, void (*conclude)()) {
  given[thread] = post;
  meet(warp_meetings[thread / LANES], LANES, kind, conclude);
  return taken[thread];
}

UNCHECKED void conclude_shuffle() {
  const int first = thread / LANES * LANES;
  for (int t = first; t < first + LANES; t++) taken[t] = given[first + given[t].partner];
}

// CUTLASS's SM75_U32x4_LDSM_N: word i of lane l is bits 1024 i + 32 l on of the lanes' rows.
UNCHECKED void conclude_load() {
  const int first = thread / LANES * LANES;
  for (int lane = 0; lane < LANES; lane++) {
    for (int i = 0; i < 4; i++) {
      const int bit = 1024 * i + 32 * lane;
      taken[first + lane].words[i] = given[first + bit / 128].words[bit % 128 / 32];
    }
  }
}

UNCHECKED float half_value(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float magnitude = exponent == 31 ? (fraction ? NAN : INFINITY)
                          : exponent     ? (fraction + 1024) * 0x1p-25f * (1 << exponent)
                                         : fraction * 0x1p-24f;
  return bits >> 15 ? -magnitude : magnitude;
}

// As coarse as the error bound allows the hardware to be: every term, and then the sum, is cut
// off after 24 bits of the largest.
UNCHECKED float truncated_sum(const float (&terms)[17]) {
  unsigned largest = 0;
  for (float term : terms) largest = std::max(largest, __builtin_bit_cast(unsigned, term) << 1);
  const long exponent = largest >> 24;
  if (exponent == 255) return NAN;
  const double unit = __builtin_bit_cast(double, (exponent - 150 + 1023) << 52), units = 1 / unit;
  int sum = 0;
  for (float term : terms) sum += (int)(term * units);
  const double cut = __builtin_bit_cast(double, __builtin_bit_cast(long, sum * unit) >> 29 << 29);
  return (float)cut;
}

// The strides are those of CUTLASS's SM80_16x8x16_F32F16F16F32_TN, into column-major matrices.
UNCHECKED void conclude_multiply() {
  const int first = thread / LANES * LANES;
  float a[16 * 16], b[8 * 16];
  for (int lane = 0; lane < LANES; lane++) {
    const uint16_t* halves = (const uint16_t*)given[first + lane].words;
    for (int v = 0; v < 8; v++) {
      const int index = lane % 4 * 32 + lane / 4 + v % 2 * 16 + v / 2 % 2 * 8 + v / 4 * 128;
      a[index] = half_value(halves[v]);
    }
    for (int v = 0; v < 4; v++) {
      b[lane % 4 * 16 + lane / 4 + v % 2 * 8 + v / 2 * 64] = half_value(halves[8 + v]);
    }
  }
  for (int lane = 0; lane < LANES; lane++) {
    for (int v = 0; v < 4; v++) {
      const int index = lane % 4 * 32 + lane / 4 + v % 2 * 16 + v / 2 * 8;
      float terms[17];
      for (int k = 0; k < 16; k++) terms[k] = a[index % 16 + 16 * k] * b[index / 16 + 8 * k];
      terms[16] = given[first + lane].sums[v];
      taken[first + lane].sums[v] = truncated_sum(terms);
    }
  }
}

UNCHECKED void conclude_ballot() {
  const int first = thread / LANES * LANES;
  unsigned votes = 0;
  for (int lane = 0; lane < LANES; lane++) votes |= given[first + lane].words[0] << lane;
  for (int lane = 0; lane < LANES; lane++) taken[first + lane].words[0] = votes;
}

static unsigned* words_at(const void* address, int bytes, bool shared) {
  if ((uintptr_t)address % bytes) fail("an access is misaligned");
  if (shared != (address >= __start_cuda_shared && address < __stop_cuda_shared)) {
    fail("an address is in the wrong memory space");
  }
  return (unsigned*)address;
}

// Each thread's copies that have not landed yet.
struct Copies {
  static constexpr int ROOM = 64;
  struct {
    unsigned *target, *source;
    int words;
    long group;
  } pending[ROOM];
  long started, landed, group;
};
static Copies copies[THREADS];

template <class... Parameters, size_t... I>
void call(void (*function)(Parameters...), void** packed, std::index_sequence<I...>) {
  function(*(Parameters*)packed[I]...);
  if (copies[threadIdx.x].landed != copies[threadIdx.x].started) fail("a copy is never awaited");
}

template <class... Parameters>
void call(void (*function)(Parameters...), void** packed) {
  call(function, packed, std::index_sequence_for<Parameters...>());
}

}  // namespace emulator

// Both arguments must have one type, which rules out CUDA's surprising mixed overloads.
template <class T>
T min(T a, T b) { return b < a ? b : a; }
template <class T>
T max(T a, T b) { return a < b ? b : a; }

template <class T>
T atomicAdd(T* address, T value) { return __atomic_fetch_add(address, value, __ATOMIC_RELAXED); }

template <class T>
void atomicMax(T* address, T value) {
  if (__atomic_load_n(address, __ATOMIC_RELAXED) < value) {
    __atomic_store_n(address, value, __ATOMIC_RELAXED);
  }
}

template <class T>
T __shfl_sync(unsigned lanes, T value, int lane, int site = __builtin_LINE()) {
  if (lanes != ~0u) emulator::fail("only whole warps can shuffle");
  emulator::Post post = {};
  memcpy(post.words, &value, sizeof value);
  post.partner = lane % emulator::LANES;
  post = emulator::exchange(post, site, emulator::conclude_shuffle);
  memcpy(&value, post.words, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned lanes, T value, int mask) {
  return __shfl_sync(lanes, value, threadIdx.x ^ mask, mask);
}

inline unsigned __ballot_sync(unsigned lanes, bool vote) {
  if (lanes != ~0u) emulator::fail("only whole warps can vote");
  return emulator::exchange({{vote}}, -3, emulator::conclude_ballot).words[0];
}

inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline int __clzll(long long bits) { return bits ? __builtin_clzll(bits) : 64; }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return (unsigned __int128)a * b >> 64; }

inline double widen(float value) { return value; }
inline float narrow(double value) { return (float)value; }
inline float rough_root(float value) { return (float)(sqrt((double)value) * (1 + 0x1p-24)); }
inline float from_half(uint16_t bits) { return emulator::half_value(bits); }
inline uint16_t to_half(float value) { return __builtin_bit_cast(uint16_t, (_Float16)value); }

__shared__ __attribute__((aligned(16))) char staged[99 << 10];

template <class T>
T& staged_memory() {
  static_assert(sizeof(T) == sizeof staged);
  return *(T*)staged;
}

// The target holds NaN from now until the copy is awaited.
template <int BYTES>
void start_copy(void* shared, const void* global) {
  emulator::Copies& own = emulator::copies[threadIdx.x];
  if (own.started - own.landed == own.ROOM) emulator::fail("too many copies are pending");
  unsigned* target = emulator::words_at(shared, BYTES, true);
  for (int i = 0; i < BYTES / 4; i++) target[i] = ~0u;
  unsigned* source = emulator::words_at(global, BYTES, false);
  own.pending[own.started++ % own.ROOM] = {target, source, BYTES / 4, own.group};
}

inline void close_copy_group() { emulator::copies[threadIdx.x].group++; }

template <int PENDING>
void await_copies() {
  emulator::Copies& own = emulator::copies[threadIdx.x];
  for (; own.landed < own.started; own.landed++) {
    const auto& copy = own.pending[own.landed % own.ROOM];
    if (copy.group >= own.group - PENDING) break;
    for (int i = 0; i < copy.words; i++) copy.target[i] = copy.source[i];
  }
}

inline void load_matrices(unsigned (&words)[4], const void* shared) {
  const unsigned* row = emulator::words_at(shared, 16, true);
  const emulator::Post post = {{row[0], row[1], row[2], row[3]}};
  memcpy(words, emulator::exchange(post, -1, emulator::conclude_load).words, sizeof words);
}

inline void multiply_add(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  const emulator::Post post = {{a[0], a[1], a[2], a[3], b0, b1},
                               {sums[0], sums[1], sums[2], sums[3]}};
  memcpy(sums, emulator::exchange(post, -2, emulator::conclude_multiply).sums, sizeof sums);
}
