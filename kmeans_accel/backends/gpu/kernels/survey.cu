// Reading rows as they are: picking some out, and one pass of statistics.

KERNEL take_rows(Table X, const i64* rows, Table taken) {
  for (i64 index = thread_index(); index < taken.n * X.d; index += thread_count()) {
    const i64 position = index / X.d, column = index % X.d;
    set_cell(taken, position, column, cell(X, rows[position], column));
  }
}

// What brings each row to unit length: 0 if it has none, and 1 if its square is not finite, so that
// the survey finds the cell to blame. A warp per row.
KERNEL measure_scales(Table X, double* scales) {
  for (i64 row = thread_index() / WARP; row < X.n; row += thread_count() / WARP) {
    double square = 0, magnified = 0;
    for (int column = lane_index(); column < X.d; column += WARP) {
      square = add_square(square, cell(X, row, column));
      magnified = add_square(magnified, cell(X, row, column) * MAGNIFIED);
    }
    square = lane_sum(square);
    magnified = lane_sum(magnified);
    const double scale = square < FAINT ? MAGNIFIED / sqrt(magnified) : 1 / sqrt(square);
    if (lane_index() == 0) scales[row] = !(square < infinity()) ? 1 : scale < infinity() ? scale : 0;
  }
}

// The magnitude of a finite non-zero number, as an odd mantissa times 2^exponent.
struct Binary {
  u64 mantissa;
  int exponent;
};

DEVICE Binary binary(double value) {
  const u64 bits = __double_as_longlong(value), implicit_one = 1ull << 52;
  const int biased = bits >> 52 & 0x7ff;
  const u64 mantissa = bits % implicit_one + (biased ? implicit_one : 0);
  const int zeros = __ffsll(mantissa) - 1;
  return {mantissa >> zeros, max(biased, 1) - 1075 + zeros};
}

// Each of `strands` threads per column reads every strands-th row. It leaves its results in
// sums (2, d, strands): of x - origin and of its square; and in peaks (3, d, strands): the
// exponent above the highest bit, minus that of the lowest, and minus the first row beyond limit.
KERNEL survey(Table X, const double* origin, double limit, i64 strands, double* sums,
              double* peaks) {
  const i64 plane = strands * X.d;
  for (i64 index = thread_index(); index < plane; index += thread_count()) {
    const i64 strand = index / X.d, column = index % X.d;
    const double center = origin[column];
    double sum = 0, squares = 0;
    int highest = -NO_EXPONENT, lowest = NO_EXPONENT;
    i64 first_bad = X.n;
    specialize(X, [&](const Table& rows) {
      constexpr int BATCH = 4;
      for (i64 first = strand; first < X.n; first += BATCH * strands) {
        double values[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
          values[i] = cell(rows, min(first + i * strands, X.n - 1), column);
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
          if (first + i * strands >= X.n) break;
          sum += values[i] - center;
          squares = add_square(squares, values[i] - center);
          if (!(fabs(values[i]) <= limit)) {
            first_bad = min(first_bad, first + i * strands);
          } else if (values[i] != 0) {
            const Binary bits = binary(values[i]);
            lowest = min(lowest, bits.exponent);
            highest = max(highest, bits.exponent + 64 - __clzll(bits.mantissa));
          }
        }
      }
    });
    const i64 slot = column * strands + strand;
    sums[slot] = sum;
    sums[plane + slot] = squares;
    peaks[slot] = highest;
    peaks[plane + slot] = -lowest;
    peaks[2 * plane + slot] = (double)-first_bad;
  }
}
