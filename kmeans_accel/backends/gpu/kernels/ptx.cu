// All inline PTX. No CUDA header is needed, so that NVRTC alone can compile the kernels.

// Given no number of blocks per multiprocessor, the compiler spills registers to fit more. A staged
// kernel is launched with STAGED_BYTES of shared memory.
#define KERNEL extern "C" __global__ void __launch_bounds__(BLOCK, 4)
#define STAGED_KERNEL extern "C" __global__ void __launch_bounds__(BLOCK, 2)
#define DEVICE __device__ __forceinline__
#define TENSOR_CORES (__CUDA_ARCH__ >= 800)

// CuPy compiles with -ftz=true, under which a plain cast turns subnormal floats into zero.
DEVICE double widen(float value) {
  double result;
  asm("cvt.f64.f32 %0, %1;" : "=d"(result) : "f"(value));
  return result;
}

DEVICE float narrow(double value) {
  float result;
  asm("cvt.rn.f32.f64 %0, %1;" : "=f"(result) : "d"(value));
  return result;
}

// Within a factor 1 + 2^-23 of the square root, in one instruction.
DEVICE float rough_root(float value) {
  float result;
  asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

DEVICE float from_half(unsigned short bits) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
  return result;
}

DEVICE unsigned short to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

#if TENSOR_CORES
template <class T>
DEVICE T& staged_memory() {
  extern __shared__ __align__(1024) char staged[];
  return *(T*)staged;
}

// Start to copy 4 or 16 bytes from global to shared memory.
template <int BYTES>
DEVICE void start_copy(void* shared, const void* global) {
  const unsigned target = (unsigned)__cvta_generic_to_shared(shared);
  const unsigned long long source = __cvta_generic_to_global(global);
  if (BYTES == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(source) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(target), "l"(source) : "memory");
  }
}

DEVICE void close_copy_group() { asm volatile("cp.async.commit_group;" : : : "memory"); }

// Wait for this thread's copies, but for its latest PENDING groups.
template <int PENDING>
DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(PENDING) : "memory");
}

// Lanes 8i to 8i + 7 name the rows of 8 x 8 matrix i. From each matrix, lane 4g + q gets columns
// 2q and 2q + 1 of row g.
DEVICE void load_matrices(unsigned (&words)[4], const void* shared) {
  const unsigned source = (unsigned)__cvta_generic_to_shared(shared);
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(source)
               : "memory");
}

// sums (16 x 8) += a (16 x 16) times the transpose of b (8 x 16), all as 8 x 8 matrices laid out
// as above. Those of a are top left, bottom left, top right, bottom right; those of b are left,
// right; those of sums are top (0, 1) and bottom (2, 3).
DEVICE void multiply_add(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
#endif
