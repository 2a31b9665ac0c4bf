// The tensor-core screen, in float16. One pass finds each row's two least scores. Where the error
// bound cannot part them, a second pass lists the centres that could be nearest, and float64
// decides among those.

// Framed rows, clamped and rounded to float16. Below, x and c are such rounded vectors.
struct Halves {
  u16* cells;        // (rows, chunks * CHUNK), padded with zeros.
  float* offsets;    // |x|^2 / 2
  float* residuals;  // At least the distance from x to the framed row.
  u64* peaks;        // The largest offset and residual; only for centres.
  int chunks;
};

// Rows that the first pass could not settle. The other arrays follow the queue's order.
struct Shortlists {
  Queue queue;
  float* thresholds;  // No centre with a higher score can be nearest.
  int* lengths;
  int* centers;  // (rows, SHORTLIST)
};

#if TENSOR_CORES

constexpr float HALF_LIMIT = 65504;

// A warp per row. Centres are stored negated, so that offset + x . c orders them by distance.
KERNEL pack_halves(Table X, Frame frame, float sign, Halves halves) {
  const i64 width = (i64)halves.chunks * CHUNK;
  for (i64 row = thread_index() / WARP; row < X.n; row += thread_count() / WARP) {
    double square = 0, error = 0;
    for (int column = lane_index(); column < width; column += WARP) {
      const double value = column < X.d ? sign * framed_cell(frame, X, row, column) : 0;
      const u16 bits = to_half(clamped(value, HALF_LIMIT));
      const double rounded = from_half(bits);
      halves.cells[row * width + column] = bits;
      square = add_square(square, rounded);
      error = add_square(error, value - rounded);
    }
    square = warp_sum(square);
    error = warp_sum(error);
    if (lane_index() == 0) {
      // The second term covers the rounding of x - origin.
      const float residual = up(sqrtf((float)error) + sqrtf((float)square) * 0x1p-40f);
      halves.offsets[row] = (float)(square / 2);
      halves.residuals[row] = residual;
      if (halves.peaks) {
        raise_peak(halves.peaks, (float)(square / 2));
        raise_peak(halves.peaks + 1, residual);
      }
    }
  }
}

// What one row's scores prove. 2 (score + offset) estimates D^2 = |x - c|^2.
struct ErrorModel {
  float offset, norm, residual;
  float columns, largest_norm, largest_residual;

  static DEVICE float norm_of(float offset) { return up(sqrtf(2 * offset)); }

  DEVICE ErrorModel(const Halves& rows, i64 row, const Halves& centers)
      : offset(rows.offsets[row]),
        norm(norm_of(offset)),
        residual(rows.residuals[row]),
        columns((float)rows.chunks * CHUNK),
        largest_norm(norm_of(read_peak(centers.peaks))),
        largest_residual(read_peak(centers.peaks + 1)) {}

  // The error of that estimate for a centre of norm up to c. A tensor core multiplies exactly, but
  // truncates the terms of a sum at the last bit of the largest (Fasi et al., "Numerical behavior
  // of NVIDIA tensor cores", 2021): 20 errors per 16 columns at most, each within 2^-23 of
  // |c|^2 / 2 + |x| |c|. Subnormal factors count as 2^-14. The last term is for our own roundings.
  DEVICE float summing_error(float c) const {
    const float x = norm + 0x1p-13f;
    c += 0x1p-13f;
    return (columns + 16) * 0x1.4p-23f * c * (c + 2 * x) + 0x1p-21f * (c + x) * (c + x);
  }

  // A centre within D of x has a norm of |x| + D at most.
  DEVICE float summing_error_within(float distance) const {
    return summing_error(least(largest_norm, norm + distance));
  }

  // How far rounding moved such a centre. Clamping needs no term: it lengthens no distance.
  DEVICE float rounding_within(float distance) const {
    return least(largest_residual, 0x1.01p-11f * (norm + distance) + 0x1p-24f * sqrtf(columns));
  }

  DEVICE float upper(float score, const Halves& centers, int j) const {
    const float square = 2 * (score + offset) + summing_error(norm_of(centers.offsets[j]));
    return up(sqrtf(most(square, 0.f)) + residual + centers.residuals[j]);
  }

  // For every centre with this score or more: one beyond the estimate obeys it anyway.
  DEVICE float lower(float score) const {
    const float square = most(2 * (score + offset), 0.f);
    const float distance = sqrtf(most(square - summing_error_within(sqrtf(square)), 0.f));
    return down(down(distance) - up(residual + rounding_within(distance)));
  }

  // The highest score of a centre whose true distance is within `upper`.
  DEVICE float threshold(float upper) const {
    const float distance = up(upper + residual + 1.01f * rounding_within(upper + residual));
    return (distance * distance + summing_error_within(distance)) / 2 - offset;
  }
};

// A block multiplies BLOCK rows by PANEL centres, CHUNK columns per step, and fetches two steps
// ahead. Rows of up to ROW_SLOTS chunks are fetched only once.
constexpr int STAGES = 3;
constexpr int ROW_SLOTS = 4;
constexpr int PIECE = 8;  // The float16 cells in 16 bytes, which copies and ldmatrix move.
constexpr int PIECES = CHUNK / PIECE;
constexpr int FETCHED = BLOCK / PIECES;  // Rows that the block fetches with one copy per thread.
constexpr int OWNED = 4;                 // Rows for which a thread holds scores.

struct alignas(128) Stages {
  u16 rows[ROW_SLOTS][BLOCK][CHUNK];
  u16 centers[STAGES][PANEL][CHUNK];
  float offsets[STAGES][PANEL];
};

// Where a piece lies in its row, so that the 8 rows of a matrix fall in different memory banks.
DEVICE int swizzled(int row, int piece) { return (piece ^ (row / 2 % PIECES)) * PIECE; }

// Scores are [16 rows][8 centres][as in multiply_add], and a warp has 32 rows.
typedef float Scores[2][PANEL / 8][4];
constexpr int HELD = PANEL / 4;  // Scores that a thread holds for each of its rows.
DEVICE int owned_row(int i) { return threadIdx.x / WARP * 32 + i * 8 + lane_index() / 4; }
DEVICE int held_center(int h) { return h / 2 * 8 + lane_index() % 4 * 2 + h % 2; }
DEVICE float& held_score(Scores& scores, int i, int h) {
  return scores[i / 2][h / 2][i % 2 * 2 + h % 2];
}

DEVICE void multiply_chunk(Scores& scores, const u16 (&rows)[BLOCK][CHUNK],
                           const u16 (&centers)[PANEL][CHUNK]) {
  const int lane = lane_index();
#pragma unroll
  for (int piece = 0; piece < PIECES; piece += 2) {
    unsigned a[2][4], b[4];
#pragma unroll
    for (int m = 0; m < 2; m++) {
      const int row = threadIdx.x / WARP * 32 + m * 16 + lane % 16;
      load_matrices(a[m], &rows[row][swizzled(row, piece + lane / 16)]);
    }
#pragma unroll
    for (int n = 0; n < PANEL / 8; n += 2) {
      const int center = (n + lane / 16) * 8 + lane % 8;
      load_matrices(b, &centers[center][swizzled(center, piece + lane / 8 % 2)]);
#pragma unroll
      for (int m = 0; m < 2; m++) {
        multiply_add(scores[m][n], a[m], b[0], b[1]);
        multiply_add(scores[m][n + 1], a[m], b[2], b[3]);
      }
    }
  }
}

// Call visit(scores, first centre) for each panel, with the BLOCK rows from queue[start] on.
// Centres are padded to whole panels, with offsets too high to matter.
template <class Visit>
DEVICE void score_panels(Stages& stages, const Halves& rows, const Queue& queue, i64 start,
                         i64 length, const Halves& centers, int k, Visit visit) {
  const int chunks = rows.chunks, piece = threadIdx.x % PIECES, line = threadIdx.x / PIECES;
  const bool resident = chunks <= ROW_SLOTS;
  const i64 width = (i64)chunks * CHUNK;
  const u16* sources[PIECES];
#pragma unroll
  for (int i = 0; i < PIECES; i++) {
    const i64 position = min(start + i * FETCHED + line, length - 1);
    sources[i] = rows.cells + queue.rows[position] * width + piece * PIECE;
  }

  int next_first = 0, next_chunk = 0;
  auto fetch = [&](int stage) {
    if (next_first < k) {
      if (next_first == 0 || !resident) {
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
          const int row = i * FETCHED + line;
          start_copy(&stages.rows[resident ? next_chunk : stage][row][swizzled(row, piece)],
                     sources[i] + next_chunk * CHUNK);
        }
      }
#pragma unroll
      for (int i = 0; i < PANEL / FETCHED; i++) {
        const int j = i * FETCHED + line;
        start_copy(&stages.centers[stage][j][swizzled(j, piece)],
                   centers.cells + (next_first + j) * width + next_chunk * CHUNK + piece * PIECE);
      }
      if (next_chunk == 0 && threadIdx.x < PANEL / 4) {
        start_copy(&stages.offsets[stage][threadIdx.x * 4],
                   centers.offsets + next_first + threadIdx.x * 4);
      }
      if (++next_chunk == chunks) next_chunk = 0, next_first += PANEL;
    }
    close_copy_group();
  };

  fetch(0);
  fetch(1);
  int stage = 0;
  for (int first = 0; first < k; first += PANEL) {
    Scores scores;
    int chunk = 0;
    do {
      await_copies<STAGES - 2>();
      __syncthreads();
      fetch((stage + 2) % STAGES);
      if (chunk == 0) {
#pragma unroll
        for (int h = 0; h < HELD; h++) {
          const float offset = stages.offsets[stage][held_center(h)];
#pragma unroll
          for (int i = 0; i < OWNED; i++) held_score(scores, i, h) = offset;
        }
      }
      multiply_chunk(scores, stages.rows[resident ? chunk : stage], stages.centers[stage]);
      stage = (stage + 1) % STAGES;
    } while (++chunk < chunks);
    visit(scores, first);
  }
  __syncthreads();
}

KERNEL screen_tensor(Halves rows, Halves centers, int k, Assignment assignment, Queue queue,
                     Shortlists shortlists) {
  __shared__ Stages stages;
  const i64 length = *queue.length;
  for (i64 start = (i64)blockIdx.x * BLOCK; start < length; start += (i64)gridDim.x * BLOCK) {
    Ranking<float> rankings[OWNED];
#pragma unroll
    for (int i = 0; i < OWNED; i++) rankings[i] = Ranking<float>::empty();
    score_panels(stages, rows, queue, start, length, centers, k, [&](Scores& scores, int first) {
#pragma unroll
      for (int h = 0; h < HELD; h++) {
#pragma unroll
        for (int i = 0; i < OWNED; i++) {
          rankings[i].offer(held_score(scores, i, h), first + held_center(h));
        }
      }
    });

    // Four lanes share four rows, and each concludes one of them.
    Ranking<float> ranking = Ranking<float>::empty();
#pragma unroll
    for (int i = 0; i < OWNED; i++) {
      Ranking<float> merged = rankings[i];
      merged.merge_lanes(4);
      if (i == lane_index() % 4) ranking = merged;
    }
    const i64 position = start + owned_row(lane_index() % 4);
    if (position >= length) continue;
    const i64 row = queue.rows[position];
    const ErrorModel model(rows, row, centers);
    const float upper = model.upper(ranking.best, centers, ranking.index);
    const float lower = model.lower(ranking.second);
    if (upper < lower) {
      settle(assignment, row, ranking.index, upper, lower);
    } else {
      const i64 slot = enqueue(shortlists.queue, row);
      const float threshold = model.threshold(upper);
      // A threshold that would admit the padding says nothing, so its list stays empty.
      shortlists.thresholds[slot] = threshold < PADDING_OFFSET ? threshold : -infinity();
      shortlists.lengths[slot] = 0;
    }
  }
}

KERNEL fill_shortlists(Halves rows, Halves centers, int k, Shortlists shortlists) {
  __shared__ Stages stages;
  const Queue queue = shortlists.queue;
  const i64 length = *queue.length;
  for (i64 start = (i64)blockIdx.x * BLOCK; start < length; start += (i64)gridDim.x * BLOCK) {
    float thresholds[OWNED];
#pragma unroll
    for (int i = 0; i < OWNED; i++) {
      const i64 slot = start + owned_row(i);
      thresholds[i] = slot < length ? shortlists.thresholds[slot] : -infinity();
    }
    score_panels(stages, rows, queue, start, length, centers, k, [&](Scores& scores, int first) {
#pragma unroll
      for (int i = 0; i < OWNED; i++) {
        unsigned admitted = 0;
#pragma unroll
        for (int h = 0; h < HELD; h++) {
          if (held_score(scores, i, h) <= thresholds[i]) admitted |= 1u << h;
        }
        for (; admitted; admitted &= admitted - 1) {
          const i64 slot = start + owned_row(i);
          const int place = atomicAdd(shortlists.lengths + slot, 1);
          if (place >= SHORTLIST) {
            thresholds[i] = -infinity();
            break;
          }
          shortlists.centers[slot * SHORTLIST + place] = first + held_center(__ffs(admitted) - 1);
        }
      }
    });
  }
}

// A warp per row. A sum across the lanes is within (d + 2) 2^-53 of the truth, and so is the one in
// column order, which is needed only if the two best are closer than these errors or underflow.
KERNEL decide_shortlists(Table X, Frame frame, Centers centers, Assignment assignment,
                         Shortlists shortlists, Queue unsure) {
  const i64 length = *shortlists.queue.length;
  const int lane = lane_index();
  for (i64 slot = thread_index() / WARP; slot < length; slot += thread_count() / WARP) {
    const i64 row = shortlists.queue.rows[slot];
    const int count = shortlists.lengths[slot];
    if (count == 0 || count > SHORTLIST) {
      if (lane == 0) enqueue(unsure, row);
      continue;
    }
    const int* listed = shortlists.centers + slot * SHORTLIST;
    Ranking<double> ranking = Ranking<double>::empty();
    for (int place = 0; place < count; place++) {
      const int j = listed[place];
      double sum = 0;
      for (int column = lane; column < X.d; column += WARP) {
        sum = add_square(sum, cell(X, row, column) - cell(centers.exact, j, column));
      }
      ranking.merge({warp_sum(sum), infinity(), j});
    }
    if (!(ranking.best * (1 + (X.d + 2) * 0x1p-50) + 0x1p-1000 < ranking.second)) {
      ranking = Ranking<double>::empty();
      if (lane < count) {
        const double sum = exact_distance(X, row, centers.exact, listed[lane]);
        ranking.offer(deciding(sum, X, row, centers.exact, listed[lane]), listed[lane]);
      }
      ranking.merge_lanes(SHORTLIST);
    }
    // A rival is so close that no lower bound would outlast the next move.
    if (lane == 0) settle(assignment, row, ranking.index, infinity(), 0);
  }
}

#endif
