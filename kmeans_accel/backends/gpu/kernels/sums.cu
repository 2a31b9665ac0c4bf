// Each cluster's sums of weight times value, as exact fixed-point integers.
//
// Integer addition has no rounding and no order, so atomics give the same bits on every run, and a
// row that leaves takes away exactly what it brought. A sum is spread over 64-bit limbs that each
// stand for LIMB_BITS bits, which leaves room for 2^32 rows to add up without carrying.

constexpr i64 RADIX = 1ll << LIMB_BITS;

struct Ledger {
  u64* limbs;        // (copies, k, depth, width). Blocks share out the copies, to collide less.
  const int* bases;  // The exponent of each column's lowest bit.
  int* labels;       // Where each row is counted now; -1 for nowhere.
  u64* moves;        // The number of changes to those labels, ever.
  i64 k;
  int copies;
  int depth;
  int width;  // The d columns of X, then the weight, then the size if there are weights.
};

DEVICE u64* lowest_limb(const Ledger& ledger, int copy, i64 cluster, int column) {
  return ledger.limbs + (copy * ledger.k + cluster) * ledger.depth * ledger.width + column;
}

// Move weight * value, neither of them zero, from one cluster to another.
DEVICE void transfer(const Ledger& ledger, int from, int to, int column, double weight,
                     double value) {
  const Binary w = binary(weight), x = binary(value);
  u64 low = w.mantissa * x.mantissa, high = __umul64hi(w.mantissa, x.mantissa);
  const int position = w.exponent + x.exponent - ledger.bases[column];
  const int copy = blockIdx.x % ledger.copies;
  int shift = position % LIMB_BITS;
  for (i64 limb = position / LIMB_BITS; low | high; limb++, shift = 0) {
    const u64 magnitude = (low << shift) % RADIX, digit = value < 0 ? -magnitude : magnitude;
    if (to >= 0) atomicAdd(lowest_limb(ledger, copy, to, column) + limb * ledger.width, digit);
    if (from >= 0) atomicAdd(lowest_limb(ledger, copy, from, column) + limb * ledger.width, -digit);
    const int used = LIMB_BITS - shift;
    low = low >> used | high << (64 - used);
    high >>= used;
  }
}

// Bring the ledger up to these labels. A block lists its rows that moved, and then a team of
// neighbouring threads takes each.
KERNEL transfer_rows(Table X, const double* weights, const int* labels, Ledger ledger) {
  __shared__ int count, movers[BLOCK], sources[BLOCK];
  int team = 1;
  while (team < min(ledger.width, BLOCK)) team *= 2;
  u64 moves = 0;
  for (i64 first = (i64)blockIdx.x * BLOCK; first < X.n; first += (i64)gridDim.x * BLOCK) {
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    const i64 own = first + threadIdx.x;
    if (own < X.n && ledger.labels[own] != labels[own]) {
      const int place = atomicAdd(&count, 1);
      movers[place] = threadIdx.x;
      sources[place] = ledger.labels[own];
      ledger.labels[own] = labels[own];
    }
    __syncthreads();
    moves += count;
    for (int place = threadIdx.x / team; place < count; place += BLOCK / team) {
      const i64 row = first + movers[place];
      const double weight = weight_of(weights, row);
      if (weight == 0) continue;
      for (int column = threadIdx.x % team; column < ledger.width; column += team) {
        const double value = column < X.d ? cell(X, row, column) : 1;
        if (value == 0) continue;
        transfer(ledger, sources[place], labels[row], column, column <= X.d ? weight : 1, value);
      }
    }
    __syncthreads();
  }
  if (threadIdx.x == 0 && moves) atomicAdd(ledger.moves, moves);
}

// (high + low) * 2^exponent, to about 100 bits.
struct Wide {
  double high, low;
  int exponent;
};

// Carrying leaves digits within half the radix of zero, so none can cancel those above it.
DEVICE Wide read_sum(const Ledger& ledger, i64 cluster, int column) {
  double high = 0, low = 0;
  int top = 0;
  i64 carry = 0;
  for (int limb = 0; limb < ledger.depth || carry; limb++) {
    for (int copy = 0; limb < ledger.depth && copy < ledger.copies; copy++) {
      carry += (i64)lowest_limb(ledger, copy, cluster, column)[(i64)limb * ledger.width];
    }
    const i64 digit = ((carry + RADIX / 2) & (RADIX - 1)) - RADIX / 2;
    carry = (carry - digit) / RADIX;
    if (digit == 0) continue;
    const int shift = (top - limb) * LIMB_BITS;
    const double rest = ldexp(high, shift);
    high = digit + rest;
    low = ldexp(low, shift) + (rest - (high - digit));
    top = limb;
  }
  return {high, low, ledger.bases[column] + top * LIMB_BITS};
}

DEVICE double to_double(const Wide& sum) { return ldexp(sum.high + sum.low, sum.exponent); }

// Rounded once, so a quotient that float64 can hold comes out exactly.
DEVICE double quotient(const Wide& a, const Wide& b) {
  const double rough = a.high / b.high;
  const double remainder = fma(-rough, b.high, a.high) + (a.low - rough * b.low);
  return ldexp(rough + remainder / b.high, a.exponent - b.exponent);
}

// The report is k weights, k sizes, and the count of moves.
KERNEL read_means(Ledger ledger, Table means, double* report) {
  const i64 k = ledger.k, d = means.d;
  for (i64 index = thread_index(); index < k * d; index += thread_count()) {
    const i64 cluster = index / d;
    const int column = index % d;
    const Wide weight = read_sum(ledger, cluster, d), sum = read_sum(ledger, cluster, column);
    set_cell(means, cluster, column, weight.high == 0 ? 0 : quotient(sum, weight));
    if (column == 0) {
      report[cluster] = to_double(weight);
      report[k + cluster] = to_double(read_sum(ledger, cluster, ledger.width - 1));
    }
    if (index == 0) report[2 * k] = (double)*ledger.moves;
  }
}
