// Tables of any dtype, the exact distance, and what every kernel shares.
//
// Each kernel has BLOCK threads per block and strides over its work, so that any grid gives the
// same bits. Constants in capitals that no .cu file defines come from source.py.

typedef long long i64;
typedef unsigned long long u64;
typedef unsigned short u16;
typedef unsigned char u8;

constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr int WARPS = BLOCK / WARP;

DEVICE float infinity() { return __uint_as_float(0x7f800000u); }
DEVICE int lane_index() { return threadIdx.x % WARP; }
DEVICE int warp_index() { return threadIdx.x / WARP; }
DEVICE i64 thread_index() { return (i64)blockIdx.x * BLOCK + threadIdx.x; }
DEVICE i64 thread_count() { return (i64)gridDim.x * BLOCK; }
DEVICE i64 divide_up(i64 count, i64 step) { return (count + step - 1) / step; }

// Over each run of this many lanes. All of them get the same bits.
DEVICE double lane_sum(double value, int lanes = WARP) {
  for (int mask = lanes / 2; mask; mask /= 2) value += __shfl_xor_sync(ALL_LANES, value, mask);
  return value;
}

// Neighbouring lanes that share a row: the power of two that covers `wanted`, up to `limit`.
struct Team {
  int shift, size, lane;

  DEVICE Team(int wanted, int limit)
      : shift(64 - __clzll(min(wanted, limit) - 1)), size(1 << shift), lane(threadIdx.x & (size - 1)) {}

  // Call work(item, real). Teams past the end repeat the last item, so that warps stay whole.
  template <class Work>
  DEVICE void for_each(i64 count, Work work) const {
    const i64 step = thread_count() >> shift;
    for (i64 first = (thread_index() - lane_index()) >> shift; first < count; first += step) {
      const i64 item = first + (lane_index() >> shift);
      work(min(item, count - 1), item < count);
    }
  }
};

// A C-ordered matrix.
struct Table {
  void* cells;
  i64 n;
  int d;
  int kind;
  const double* scales;
};

__device__ __noinline__ double uncommon_cell(const void* cells, i64 index, int kind) {
  switch (kind) {
    case FLOAT16: return from_half(((const u16*)cells)[index]);
    case INT8: return ((const signed char*)cells)[index];
    case INT16: return ((const short*)cells)[index];
    case INT32: return ((const int*)cells)[index];
    case INT64: return (double)((const i64*)cells)[index];
    case UINT8: return ((const u8*)cells)[index];
    case UINT16: return ((const u16*)cells)[index];
    case UINT32: return ((const unsigned*)cells)[index];
    case UINT64: return (double)((const u64*)cells)[index];
    default: return ((const u8*)cells)[index] != 0;
  }
}

// One binary reads every dtype, so the self-test checks the very code that any job will run.
DEVICE double stored_cell(const Table& table, i64 row, i64 column) {
  const i64 index = row * table.d + column;
  if (table.kind == FLOAT32) return widen(((const float*)table.cells)[index]);
  if (table.kind == FLOAT64) return ((const double*)table.cells)[index];
  return uncommon_cell(table.cells, index, table.kind);
}

DEVICE double cell(const Table& table, i64 row, i64 column) {
  const double value = stored_cell(table, row, column);
  return table.scales ? __dmul_rn(value, table.scales[row]) : value;
}

// The table, for a caller who knows its kind and that it has no scales.
DEVICE Table known(const Table& table, int kind) {
  return {table.cells, table.n, table.d, kind, nullptr};
}

// Call work(table), compiled apart for plain float32: with no branch between them, loads overlap.
template <class Work>
DEVICE void specialize(const Table& table, Work work) {
  if (table.kind == FLOAT32 && !table.scales) {
    work(known(table, FLOAT32));
  } else {
    work(table);
  }
}

// For float32 and float64 tables.
DEVICE void set_cell(const Table& table, i64 row, i64 column, double value) {
  const i64 index = row * table.d + column;
  if (table.kind == FLOAT32) {
    ((float*)table.cells)[index] = narrow(value);
  } else {
    ((double*)table.cells)[index] = value;
  }
}

DEVICE double weight_of(const double* weights, i64 row) { return weights ? weights[row] : 1.0; }

// The float64 distance is defined without fused multiply-add. The intrinsics are never fused.
DEVICE double add_square(double sum, double gap) { return __dadd_rn(sum, __dmul_rn(gap, gap)); }
DEVICE float add_square(float sum, float gap) { return fmaf(gap, gap, sum); }

DEVICE double exact_distance(const Table& X, i64 row, const Table& centers, i64 center) {
  double sum = 0;
#pragma unroll 8
  for (int column = 0; column < X.d; column++) {
    sum = add_square(sum, cell(X, row, column) - cell(centers, center, column));
  }
  return sum;
}

// What decides a label, given the sum of squared differences. See ALIGNED in backends/cosine.py.
DEVICE double deciding(double sum, const Table& X, i64 row, const Table& centers, i64 center) {
  if (!X.scales) return sum;
  double cosine = 0;
  for (int column = 0; column < X.d; column++) {
    cosine = __dadd_rn(cosine, __dmul_rn(cell(X, row, column), cell(centers, center, column)));
  }
  return cosine < ALIGNED ? 2 - 2 * cosine : sum;
}

DEVICE int least(int a, int b) { return min(a, b); }
DEVICE float least(float a, float b) { return fminf(a, b); }
DEVICE double least(double a, double b) { return fmin(a, b); }
DEVICE int most(int a, int b) { return max(a, b); }
DEVICE float most(float a, float b) { return fmaxf(a, b); }
DEVICE double most(double a, double b) { return fmax(a, b); }

// The two least scores so far, and the lowest index that has the least.
template <class T>
struct Ranking {
  T best, second;
  int index;

  static DEVICE Ranking empty() { return {(T)infinity(), (T)infinity(), 0}; }

  // Indices must come in rising order.
  DEVICE void offer(T score, int candidate) {
    if (score < best) index = candidate;
    second = least(second, most(best, score));
    best = least(best, score);
  }

  DEVICE void merge(const Ranking& other) {
    if (other.best == best) index = min(index, other.index);
    offer(other.best, other.index);
    second = least(second, other.second);
  }

  // That of the lane whose number differs by `mask`. The whole warp must call it.
  DEVICE Ranking of_lane(int mask) const {
    return {__shfl_xor_sync(ALL_LANES, best, mask), __shfl_xor_sync(ALL_LANES, second, mask),
            __shfl_xor_sync(ALL_LANES, index, mask)};
  }

  DEVICE void merge_lanes(int lanes) {
    for (int mask = 1; mask < lanes; mask *= 2) merge(of_lane(mask));
  }
};

// The screens see each row as (x - origin) * scale. The scale is a power of two up to 2^400.
struct Frame {
  const double* origin;
  double scale;
};

DEVICE double framed_cell(const Frame& frame, const Table& table, i64 row, int column) {
  return (cell(table, row, column) - frame.origin[column]) * frame.scale;
}

DEVICE float clamped(double value, float limit) { return most(-limit, least((float)value, limit)); }
