// The float32 screen for narrow rows. They are sorted along a space-filling curve, so a run of them
// lies in a small box, and only the few centres that could be nearest to some point of it count.

// A framed row, padded with zeros.
struct alignas(16) Point {
  float cells[BOX_COLUMNS];
};

DEVICE Point framed_point(const Frame& frame, const Table& table, i64 row) {
  Point point;
#pragma unroll
  for (int c = 0; c < BOX_COLUMNS; c++) {
    const float value = PlainReader{frame}(table, row, min(c, table.d - 1));
    point.cells[c] = c < table.d ? value : 0;
  }
  return point;
}

// Rounding is monotone, so smaller gaps never give a larger sum.
template <class Gap>
DEVICE float sum_squares(Gap gap) {
  float sum = 0;
#pragma unroll
  for (int c = 0; c < BOX_COLUMNS; c++) sum = add_square(sum, gap(c));
  return sum;
}

// Each row's place on Morton's curve. The frame is first squashed into a cube, so that far rows
// take little of the curve from the typical ones.
KERNEL place_on_curve(Table table, Frame frame, unsigned* places) {
  specialize(table, [&](const Table& X) {
    const int bits = min(32 / X.d, 20);
    for (i64 row = thread_index(); row < X.n; row += thread_count()) {
      const Point point = framed_point(frame, X, row);
      unsigned place = 0;
#pragma unroll
      for (int c = 0; c < BOX_COLUMNS; c++) {
        if (c >= X.d) break;
        const float squashed = point.cells[c] / (fabsf(point.cells[c]) + (1 << TYPICAL_EXPONENT));
        const unsigned step = (unsigned)((squashed + 1) * 0x1.ffffp-2f * (1 << bits));
        for (int bit = 0; bit < bits; bit++) place |= (step >> bit & 1) << (bit * X.d + c);
      }
      places[row] = place;
    }
  });
}

struct Points {
  float* cells;      // (rows, BOX_COLUMNS)
  const i64* order;  // The row of each point, if they are sorted.
};

KERNEL pack_points(Table table, Frame frame, Points points) {
  specialize(table, [&](const Table& X) {
    for (i64 i = thread_index(); i < X.n; i += thread_count()) {
      ((Point*)points.cells)[i] = framed_point(frame, X, points.order ? points.order[i] : i);
    }
  });
}

DEVICE float warp_least(float value) {
  for (int mask = WARP / 2; mask; mask /= 2) {
    value = least(value, __shfl_xor_sync(ALL_LANES, value, mask));
  }
  return value;
}

// A warp per box. `written` follows the points' order and spares scattered stores: it holds the
// label that this kernel last gave each row, or -1.
KERNEL screen_boxes(i64 n, Points rows, int k, Points centers, int* written, int* labels,
                    Queue unsure) {
  constexpr int EACH = BOX_ROWS / WARP;
  const Point* all = (const Point*)centers.cells;
  const int lane = lane_index();
  for (i64 first = (thread_index() - lane) * EACH; first < n; first += thread_count() * EACH) {
    Point own[EACH], low, high;
    int before[EACH];
    Ranking<float> rankings[EACH];
#pragma unroll
    for (int i = 0; i < EACH; i++) {
      const i64 position = first + i * WARP + lane;
      own[i] = ((const Point*)rows.cells)[min(position, n - 1)];
      before[i] = position < n ? written[position] : 0;
      rankings[i] = Ranking<float>::empty();
    }
#pragma unroll
    for (int c = 0; c < BOX_COLUMNS; c++) {
      float lowest = infinity(), highest = -infinity();
#pragma unroll
      for (int i = 0; i < EACH; i++) {
        lowest = least(lowest, own[i].cells[c]), highest = most(highest, own[i].cells[c]);
      }
      low.cells[c] = warp_least(lowest), high.cells[c] = -warp_least(-highest);
    }

    // Every point has a centre within `reach`. Those left out are at `beyond` or farther.
    float reach = infinity(), beyond = infinity();
    for (int j = lane; j < k; j += WARP) {
      const Point center = all[j];
      reach = least(reach, sum_squares([&](int c) {
                      return most(center.cells[c] - low.cells[c], high.cells[c] - center.cells[c]);
                    }));
    }
    reach = warp_least(reach);
    for (int start = 0; start < k; start += WARP) {
      const Point center = all[min(start + lane, k - 1)];
      const float gap = sum_squares([&](int c) {
        return center.cells[c] - most(low.cells[c], least(center.cells[c], high.cells[c]));
      });
      if (gap > reach) beyond = least(beyond, gap);
      unsigned near = __ballot_sync(ALL_LANES, gap <= reach && start + lane < k);
      for (; near; near &= near - 1) {
        const int j = start + __ffs(near) - 1;
        const Point rival = all[j];
#pragma unroll
        for (int i = 0; i < EACH; i++) {
          rankings[i].offer(sum_squares([&](int c) { return own[i].cells[c] - rival.cells[c]; }), j);
        }
      }
    }
    beyond = warp_least(beyond);

#pragma unroll
    for (int i = 0; i < EACH; i++) {
      const i64 position = first + i * WARP + lane;
      const float square = sum_squares([&](int c) { return own[i].cells[c]; });
      const PlainBounds bounds(rankings[i].best, least(rankings[i].second, beyond), square,
                               BOX_COLUMNS);
      const int label = bounds.decisive ? rankings[i].index : -1;
      if (position >= n || (bounds.decisive && label == before[i])) continue;
      written[position] = label;
      if (bounds.decisive) labels[rows.order[position]] = label;
      if (!bounds.decisive) enqueue(unsure, rows.order[position]);
    }
  }
}
