// Each cluster's sums of weight times value, as exact fixed-point integers.
//
// Integer addition has no rounding and no order, so atomics give the same bits on every run, and a
// row that leaves takes away exactly what it brought. A sum is spread over 64-bit limbs that each
// stand for so few bits that all rows can add up without carrying. The top limb ends at its
// column's highest bit, so it alone holds most float32 cells.

struct Ledger {
  u64* limbs;        // (depth, k, width), the top limbs first.
  const int* bases;  // The exponent of the lowest bit in each column's top limb.
  int* labels;       // Where each row is counted now; -1 for nowhere.
  Queue moves;       // Rows whose labels changed.
  int* sources;      // Where those were counted.
  i64 k;
  int bits;
  int depth;
  int width;  // The d columns of X, then the weight, then the size if there are weights.
};

KERNEL list_moves(i64 n, const int* labels, Ledger ledger) {
  struct Move {
    unsigned row;
    int from, to;
  };
  sift<RUN>(
      n, ledger.moves, [&](i64 row) { return Move{(unsigned)row, ledger.labels[row], labels[row]}; },
      [](const Move& move) { return move.from != move.to; },
      [&](i64 slot, const Move& move) {
        ledger.sources[slot] = move.from;
        ledger.labels[move.row] = move.to;
      });
}

// A block's own copy of the ledger's first limbs, in halves: shared memory adds only 32 bits.
constexpr int CACHED_LIMBS = 5120;
typedef unsigned LimbCache[2][CACHED_LIMBS];

struct Account {
  const Ledger& ledger;
  LimbCache& cache;
  int cached;

  DEVICE void add(i64 limb, u64 digit) const {
    if (limb < cached) {
      const unsigned low = (unsigned)digit, carry = atomicAdd(&cache[0][limb], low) + low < low;
      atomicAdd(&cache[1][limb], (unsigned)(digit >> 32) + carry);
    } else {
      atomicAdd(ledger.limbs + limb, digit);
    }
  }

  DEVICE void move_digit(int from, int to, int level, int column, u64 digit) const {
    if (to >= 0) add((level * ledger.k + to) * ledger.width + column, digit);
    if (from >= 0) add((level * ledger.k + from) * ledger.width + column, -digit);
  }

  // Move weight * value from one cluster to another.
  DEVICE void transfer(int from, int to, int column, double weight, double value) const {
    if (weight == 0 || value == 0) return;
    const int base = ledger.bases[column], bits = ledger.bits;
    const double units = abs(base) < 1023 ? value * __longlong_as_double((1023ll - base) << 52) : 0;
    if (weight == 1 && units != 0 && units == trunc(units)) {
      return move_digit(from, to, 0, column, (i64)units);
    }
    const Binary w = binary(weight), x = binary(value);
    u64 low = w.mantissa * x.mantissa, high = __umul64hi(w.mantissa, x.mantissa);
    int level = 0, shift = w.exponent + x.exponent - base;
    while (shift < 0) level++, shift += bits;
    for (; low | high; level--, shift = 0) {
      const u64 magnitude = low << shift & ((1ull << bits) - 1);
      if (magnitude) move_digit(from, to, level, column, value < 0 ? -magnitude : magnitude);
      const int used = bits - shift;
      low = low >> used | high << (64 - used);
      high >>= used;
    }
  }
};

// A team takes BATCH moves at a time. Atomic additions to one address wait in line, so a block
// with more moves than there are clusters gathers them in its cache.
KERNEL transfer_rows(Table table, const double* weights, Ledger ledger) {
  constexpr int BATCH = 4;
  __shared__ LimbCache cache;
  const i64 length = *ledger.moves.length, limbs = ledger.depth * ledger.k * ledger.width;
  const int cached = length > ledger.k * gridDim.x ? (int)min(limbs, (i64)CACHED_LIMBS) : 0;
  for (int limb = threadIdx.x; limb < cached; limb += BLOCK) cache[0][limb] = cache[1][limb] = 0;
  __syncthreads();
  const Account account{ledger, cache, cached};
  const Team team(table.d, WARP);
  specialize(table, [&](const Table& X) {
    team.for_each(divide_up(length, BATCH), [&](i64 batch, bool real) {
      unsigned rows[BATCH];
      int from[BATCH], to[BATCH];
      double weight[BATCH], values[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; i++) {
        const i64 slot = min(batch * BATCH + i, length - 1);
        rows[i] = ledger.moves.rows[slot], from[i] = ledger.sources[slot];
        to[i] = ledger.labels[rows[i]];
        weight[i] = real && batch * BATCH + i < length ? weight_of(weights, rows[i]) : 0;
      }
      for (int column = team.lane; column < ledger.width; column += team.size) {
#pragma unroll
        for (int i = 0; i < BATCH; i++) values[i] = column < X.d ? cell(X, rows[i], column) : 1;
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
          account.transfer(from[i], to[i], column, column <= X.d ? weight[i] : weight[i] > 0,
                           values[i]);
        }
      }
    });
  });
  __syncthreads();
  for (int limb = threadIdx.x; limb < cached; limb += BLOCK) {
    const u64 sum = (u64)cache[1][limb] << 32 | cache[0][limb];
    if (sum) atomicAdd(ledger.limbs + limb, sum);
  }
}

// (high + low) * 2^exponent, to about 100 bits.
struct Wide {
  double high, low;
  int exponent;
};

// Carrying leaves digits within half the radix of zero, so none can cancel those above it.
DEVICE Wide read_sum(const Ledger& ledger, i64 cluster, int column) {
  double high = 0, low = 0;
  const i64 radix = 1ll << ledger.bits;
  int top = ledger.depth;
  i64 carry = 0;
  for (int level = ledger.depth - 1; level >= 0 || carry; level--) {
    if (level >= 0) carry += (i64)ledger.limbs[(level * ledger.k + cluster) * ledger.width + column];
    const i64 digit = ((carry + radix / 2) & (radix - 1)) - radix / 2;
    carry = (carry - digit) >> ledger.bits;
    if (digit == 0) continue;
    const int shift = (level - top) * ledger.bits;
    const double rest = ldexp(high, shift);
    high = digit + rest;
    low = ldexp(low, shift) + (rest - (high - digit));
    top = level;
  }
  return {high, low, ledger.bases[column] - top * ledger.bits};
}

DEVICE double to_double(const Wide& sum) { return ldexp(sum.high + sum.low, sum.exponent); }

// Rounded once, so a quotient that float64 can hold comes out exactly.
DEVICE double quotient(const Wide& a, const Wide& b) {
  const double rough = a.high / b.high;
  const double remainder = fma(-rough, b.high, a.high) + (a.low - rough * b.low);
  return ldexp(rough + remainder / b.high, a.exponent - b.exponent);
}

// A warp per cluster. The means are also `rounded` to centres, whose squared distances from the
// float64 `centers` are the shifts. The report is k weights, k sizes, k shifts, and the moves.
KERNEL read_means(Ledger ledger, Table centers, Table means, double* report, Table rounded) {
  const i64 k = ledger.k;
  for (i64 j = thread_index() / WARP; j < k; j += thread_count() / WARP) {
    const Wide weight = read_sum(ledger, j, means.d);
    double shift = 0;
    for (int column = lane_index(); column < means.d; column += WARP) {
      const double mean = weight.high == 0 ? 0 : quotient(read_sum(ledger, j, column), weight);
      const double center = rounded.kind == FLOAT32 ? widen(narrow(mean)) : mean;
      shift = add_square(shift, center - cell(known(centers, FLOAT64), j, column));
      set_cell(means, j, column, mean);
      set_cell(rounded, j, column, mean);
    }
    shift = lane_sum(shift);
    if (lane_index() == 0) {
      report[j] = to_double(weight);
      report[k + j] = to_double(read_sum(ledger, j, ledger.width - 1));
      report[2 * k + j] = shift;
    }
  }
  if (thread_index() == 0) report[3 * k] = (double)*ledger.moves.length, *ledger.moves.length = 0;
}
