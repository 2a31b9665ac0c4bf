// The search for nearest centres, but for the tensor-core screen. Each stage settles the rows
// that it can prove, and queues the others for the next.
//
// Bounds are on true Euclidean distances in the frame's units. `up` and `down` cover a few float32
// roundings, and underflow. They also keep an upper bound 2^-21 above the truth, which is more than
// the rounding of the float64 distance: so upper < lower decides as that distance would.

DEVICE float up(float bound) { return bound * (1 + 0x1p-20f) + 0x1p-40f; }
DEVICE float down(float bound) { return bound * (1 - 0x1p-20f) - 0x1p-40f; }
DEVICE float framed_root(const Frame& frame, double distance) {
  return (float)(sqrt(distance) * frame.scale);
}

struct Assignment {
  int* labels;
  float* upper;  // On the distance to the row's own centre.
  float* lower;  // On the distance to every other.
};

DEVICE void set_bounds(const Assignment& assignment, i64 row, float upper, float lower) {
  assignment.upper[row] = upper;
  // A lower bound that overflowed could never be lowered again.
  assignment.lower[row] = least(lower, 0x1p100f);
}

DEVICE void settle(const Assignment& assignment, i64 row, int label, float upper, float lower) {
  assignment.labels[row] = label;
  set_bounds(assignment, row, upper, lower);
}

// The greatest of some non-negative floats, whose bits sort as they do.
DEVICE void raise_peak(u64* peak, float value) { atomicMax(peak, (u64)__float_as_uint(value)); }
DEVICE float read_peak(const u64* peak) { return __uint_as_float((unsigned)*peak); }

struct Centers {
  Table exact;
  double* by_column;  // (d, k)
  float* drifts;      // How far each has moved since the last search: 0 only if not at all.
  u64* largest_drift;
  Queue movers;
};

// A warp per centre.
KERNEL move_centers(Frame frame, Centers centers, Table fresh) {
  const Table exact = known(centers.exact, FLOAT64);
  for (i64 j = thread_index() / WARP; j < fresh.n; j += thread_count() / WARP) {
    double sum = 0;
    bool changed = false;
    for (int column = lane_index(); column < fresh.d; column += WARP) {
      const double value = cell(fresh, j, column), before = cell(exact, j, column);
      sum = add_square(sum, value - before);
      changed |= value != before;
      set_cell(exact, j, column, value);
      centers.by_column[column * fresh.n + j] = value;
    }
    const float drift = up(framed_root(frame, lane_sum(sum)));
    const bool moved = __ballot_sync(ALL_LANES, changed);
    if (lane_index() == 0) {
      centers.drifts[j] = moved ? drift : 0;
      if (moved) raise_peak(centers.largest_drift, drift), enqueue(centers.movers, j);
    }
  }
}

// Widen each row's bounds by the centres' drift (Hamerly), and queue those that they no longer
// hold in place, with their bounds as they were. With up to `few` movers they go to `stirred`.
KERNEL loosen_bounds(i64 n, Centers centers, Assignment assignment, Queue loose, i64 few,
                     Queue stirred) {
  struct Bounded {
    unsigned row;
    float upper, lower;
  };
  const float largest = read_peak(centers.largest_drift);
  auto read = [&](i64 row) {
    const float upper = up(assignment.upper[row] + centers.drifts[assignment.labels[row]]);
    return Bounded{(unsigned)row, upper, down(assignment.lower[row] - largest)};
  };
  auto unsure = [&](const Bounded& it) {
    if (it.upper < it.lower) set_bounds(assignment, it.row, it.upper, it.lower);
    return !(it.upper < it.lower);
  };
  if ((i64)*centers.movers.length <= few) loose = stirred;
  sift<RUN>(n, loose, read, unsure, [](i64, const Bounded&) {});
}

constexpr int PLAIN_WIDTH = 32;
constexpr float PLAIN_LIMIT = 0x1p40f;  // Keeps sums of squares finite.

struct PlainReader {
  Frame frame;
  DEVICE float operator()(const Table& table, i64 row, int column) const {
    return clamped(framed_cell(frame, table, row, column), PLAIN_LIMIT);
  }
};

// The float32 screen. With u = 2^-24, rounding moves a row of norm N by at most u N, and a centre
// at distance D from it by u (N + D); the sum of d squares is off by a factor 1 + (d + 2) u. Both
// are doubled here. Clamping brings no two points farther apart, so it leaves lower bounds true,
// and neither the row nor its nearest centre was clamped if N + D is well within the limit.
struct PlainBounds {
  float upper, lower;
  bool decisive;

  // From the two least sums of squares, and that of the row itself.
  DEVICE PlainBounds(float best, float second, float square, int d) {
    const float relative = (d + 8) * 0x1p-23f, norm = rough_root(square), nearest = rough_root(best);
    upper = up(nearest * (1 + relative) + norm * 0x1p-22f);
    lower = down(rough_root(second) * (1 - relative) - norm * 0x1p-22f);
    decisive = upper < lower && norm + nearest < PLAIN_LIMIT / 2;
  }
};

// A block runs through all centres alone, so up to `few` rows are sooner decided exactly.
KERNEL screen_plain(Table X, Frame frame, Centers centers, Assignment assignment, Queue queue,
                    Queue unsure, i64 few) {
  __shared__ Tile<float, PLAIN_WIDTH> tile;
  const i64 length = *queue.length;
  for (i64 t = blockIdx.x; t * BLOCK < length; t += gridDim.x) {
    const Seat seat = seat_in(t, length);
    const i64 row = queue.rows[seat.row];
    if (length > few) {
      float square;
      const Ranking<float> ranking =
          tile_ranking(tile, X, row, centers.exact, PlainReader{frame}, square);
      const PlainBounds bounds(ranking.best, ranking.second, square, X.d);
      if (bounds.decisive) {
        if (seat.real) settle(assignment, row, ranking.index, bounds.upper, bounds.lower);
        continue;
      }
    }
    if (seat.real) enqueue(unsure, row);
  }
}

// The definition itself: a block per row, and a thread per centre.
KERNEL decide_exactly(Table table, Frame frame, Centers centers, Assignment assignment,
                      Queue queue) {
  __shared__ Ranking<double> of_warp[WARPS];
  const i64 length = *queue.length, k = centers.exact.n;
  for (i64 position = blockIdx.x; position < length; position += gridDim.x) {
    const i64 row = queue.rows[position];
    Ranking<double> ranking = Ranking<double>::empty();
    specialize(table, [&](const Table& X) {
      for (int j = threadIdx.x; j < k; j += BLOCK) {
        double sum = 0;
#pragma unroll 8
        for (int column = 0; column < X.d; column++) {
          sum = add_square(sum, cell(X, row, column) - centers.by_column[column * k + j]);
        }
        ranking.offer(deciding(sum, X, row, centers.exact, j), j);
      }
    });
    ranking.merge_lanes(WARP);
    if (lane_index() == 0) of_warp[warp_index()] = ranking;
    __syncthreads();
    if (threadIdx.x == 0) {
      for (int warp = 1; warp < WARPS; warp++) ranking.merge(of_warp[warp]);
      settle(assignment, row, ranking.index, up(framed_root(frame, ranking.best)),
             down(framed_root(frame, ranking.second)));
    }
    __syncthreads();
  }
}
