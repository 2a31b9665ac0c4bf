// Rows and centres in float16, and what their products prove.

// Framed rows, clamped and rounded to float16. Below, x and c are such rounded vectors.
struct Halves {
  u16* cells;        // (rows, width), padded with zeros.
  float* offsets;    // |x|^2 / 2
  float* residuals;  // At least the distance from x to the framed row.
  u64* peaks;        // The largest offset and residual; only for centres.
  int width;
};

#if TENSOR_CORES

constexpr float HALF_LIMIT = 65504;

// A team per row, and four columns per lane at a time. Centres are stored negated, so that the two
// offsets and x . c add up to half the squared distance.
KERNEL pack_halves(Table table, Frame frame, float sign, Halves halves) {
  const Team team(halves.width / 4, 8);
  specialize(table, [&](const Table& X) {
    team.for_each(X.n, [&](i64 row, bool real) {
      double square = 0, error = 0;
#pragma unroll 2
      for (int first = team.lane * 4; first < halves.width; first += team.size * 4) {
        u64 packed = 0;
#pragma unroll
        for (int i = 0; i < 4; i++) {
          const double framed = framed_cell(frame, X, row, min(first + i, X.d - 1));
          const double value = first + i < X.d ? sign * framed : 0;
          const u16 bits = to_half(clamped(value, HALF_LIMIT));
          const double rounded = from_half(bits);
          packed |= (u64)bits << 16 * i;
          square = fma(rounded, rounded, square);
          error = fma(value - rounded, value - rounded, error);
        }
        if (real) *(u64*)(halves.cells + row * halves.width + first) = packed;
      }
      square = lane_sum(square, team.size);
      error = lane_sum(error, team.size);
      if (real && team.lane == 0) {
        // The second term covers the rounding of x - origin.
        const float residual = up(sqrtf((float)error) + sqrtf((float)square) * 0x1p-40f);
        halves.offsets[row] = (float)(square / 2);
        halves.residuals[row] = residual;
        if (halves.peaks) {
          raise_peak(halves.peaks, (float)(square / 2));
          raise_peak(halves.peaks + 1, residual);
        }
      }
    });
  });
}

// The centres that moved, in whole panels. A warp for each.
KERNEL gather_halves(Halves centers, Queue movers, Halves moved) {
  const i64 count = *movers.length, padded = divide_up(max(count, 1ll), PANEL) * PANEL;
  const int words = centers.width / 4;
  for (i64 i = thread_index() / WARP; i < padded; i += thread_count() / WARP) {
    const i64 j = i < count ? movers.rows[i] : 0;
    for (int word = lane_index(); word < words; word += WARP) {
      ((u64*)moved.cells)[i * words + word] = ((const u64*)centers.cells)[j * words + word];
    }
    if (lane_index() == 0) {
      moved.offsets[i] = i < count ? centers.offsets[j] : PADDING_OFFSET;
      moved.residuals[i] = centers.residuals[j];
    }
  }
}

// How far a vector reaches, and how far rounding moved it.
struct Extent {
  float norm, residual;

  static DEVICE Extent of(float offset, float residual) { return {up(rough_root(2 * offset)), residual}; }

  static DEVICE Extent largest_of(const Halves& centers) {
    return of(read_peak(centers.peaks), read_peak(centers.peaks + 1));
  }
};

// What one row's scores prove. Twice a score estimates D^2 = |x - c|^2.
struct ErrorModel {
  Extent row, largest;
  float columns;

  // The error of that estimate for a centre of norm up to c. A tensor core multiplies exactly, but
  // truncates the terms of a sum at the last bit of the largest (Fasi et al., "Numerical behavior
  // of NVIDIA tensor cores", 2021): 20 errors per 16 columns at most, each within 2^-23 of
  // (|x| + |c|)^2 / 2. Subnormal factors count as 2^-14. 16 more columns cover our own roundings.
  DEVICE float summing_error(float c) const {
    const float reach = row.norm + c + 0x1p-12f;
    return (columns + 16) * 0x1.4p-23f * reach * reach;
  }

  // A centre within D of x has a norm of |x| + D at most.
  DEVICE float summing_error_within(float distance) const {
    return summing_error(least(largest.norm, row.norm + distance));
  }

  // How far rounding moved such a centre. Clamping needs no term: it lengthens no distance.
  DEVICE float rounding_within(float distance) const {
    return least(largest.residual, 0x1.01p-11f * (row.norm + distance) + 0x1p-24f * rough_root(columns));
  }

  DEVICE float upper(float score, const Extent& center) const {
    const float square = 2 * most(score, 0.f) + summing_error(center.norm);
    return up(rough_root(square) + row.residual + center.residual);
  }

  // For every centre with this score or more: one beyond the estimate obeys it anyway.
  DEVICE float lower(float score) const {
    const float square = most(2 * score, 0.f);
    const float distance = rough_root(most(square - summing_error_within(rough_root(square)), 0.f));
    return down(down(distance) - up(row.residual + rounding_within(distance)));
  }

  // The highest score of a centre whose true distance is within `upper`.
  DEVICE float threshold(float upper) const {
    const float reach = upper + row.residual;
    const float distance = up(reach + 1.01f * rounding_within(reach));
    return (distance * distance + summing_error_within(distance)) / 2;
  }
};

#endif
