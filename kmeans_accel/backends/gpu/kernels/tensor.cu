// The tensor-core screen. One pass finds each row's two least scores. Where the error bound cannot
// part them, a second pass lists the centres that could be nearest, and float64 decides among those.

// Each queued row's two least scores, and the centre of the least, in the queue's order.
struct Ranks {
  float* best;
  float* second;
  int* winners;
};

// Rows that the first pass could not settle. The other arrays follow the queue's order.
struct Shortlists {
  Queue queue;
  float* thresholds;  // No centre with a higher score can be nearest.
  int* lengths;
  int* centers;  // (rows, SHORTLIST)
};

#if TENSOR_CORES

// The two least of a row's scores, at under two instructions a score. They are laid out in a grid
// of SLOTS columns. The second least lies in another line or another column than the least, so the
// minima of the lines and of the columns are enough.
//
// Scores compare as integers, of which some chips take three at once. That misorders only negative
// ones among themselves, and the error model treats all of those as zero.
constexpr int SLOTS = 8;
constexpr int NO_SCORE = 0x7f800000;

struct Grid {
  int columns[SLOTS];
  Ranking<int> lines;

  DEVICE void clear() {
    lines = {NO_SCORE, NO_SCORE, 0};
#pragma unroll
    for (int slot = 0; slot < SLOTS; slot++) columns[slot] = NO_SCORE;
  }

  // Two lines of row i, from held score h on.
  DEVICE void add_lines(Scores& scores, int i, int h, int first) {
    int one = NO_SCORE, other = NO_SCORE;
#pragma unroll
    for (int slot = 0; slot < SLOTS; slot++) {
      const int a = __float_as_uint(held_score(scores, i, h + slot));
      const int b = __float_as_uint(held_score(scores, i, h + SLOTS + slot));
      columns[slot] = min(min(columns[slot], a), b);
      one = slot ? min(one, a) : a;
      other = slot ? min(other, b) : b;
    }
    lines.offer(one, first + h * 4);
    lines.offer(other, first + (h + SLOTS) * 4);
  }

  // If the two scores are equal, the index may be that of neither.
  DEVICE Ranking<int> ranking() const {
    Ranking<int> across = {columns[0], lines.second, 0};
#pragma unroll
    for (int slot = 1; slot < SLOTS; slot++) across.offer(columns[slot], slot / 2 * 8 + slot % 2);
    return {across.best, across.second, lines.index + across.index + held_center(0)};
  }
};

STAGED_KERNEL screen_tensor(Halves rows, Queue queue, Halves centers, const u64* count,
                            Ranks ranks) {
  const i64 length = *queue.length;
  const int k = max((int)*count, 1);
  Grid grids[OWNED];
  // Four lanes share four rows, and each writes one of them.
  const int written = lane_index() % 4;
  i64 position;
  auto open = [&](i64 start) {
    position = start + owned_row(written);
#pragma unroll
    for (int i = 0; i < OWNED; i++) grids[i].clear();
  };
  auto visit = [&](Scores& scores, int first) {
#pragma unroll
    for (int h = 0; h < HELD; h += 2 * SLOTS) {
      if (h && first + h * 4 >= k) break;
#pragma unroll
      for (int i = 0; i < OWNED; i++) grids[i].add_lines(scores, i, h, first);
    }
  };
  auto close = [&] {
    auto trade = [&](Ranking<int> kept, Ranking<int> given, int mask) {
      if (written & mask) {
        const Ranking<int> other = kept;
        kept = given, given = other;
      }
      kept.merge(given.of_lane(mask));
      return kept;
    };
    const Ranking<int> low = trade(grids[0].ranking(), grids[1].ranking(), 1);
    const Ranking<int> ranking = trade(low, trade(grids[2].ranking(), grids[3].ranking(), 1), 2);
    if (position >= length) return;
    ranks.winners[position] = min(ranking.index, k - 1);
    ranks.best[position] = __uint_as_float(ranking.best);
    ranks.second[position] = __uint_as_float(ranking.second);
  };
  score_tiles(rows, queue, length, centers, k, open, visit, close);
}

// All that is needed to turn a row's scores into bounds.
struct Scored {
  unsigned row;
  int index;
  float best, second, offset, residual, center_offset, center_residual;

  static DEVICE Scored at(i64 position, const Halves& rows, const Queue& queue,
                          const Halves& centers, const Ranks& ranks) {
    const unsigned row = queue.rows[position];
    const int j = ranks.winners[position];
    return {row, j, ranks.best[position], ranks.second[position], rows.offsets[row],
            rows.residuals[row], centers.offsets[j], centers.residuals[j]};
  }

  DEVICE ErrorModel model(const Extent& largest, int columns) const {
    return {Extent::of(offset, residual), largest, (float)columns};
  }

  DEVICE float upper(const ErrorModel& model) const {
    const bool tied = __float_as_uint(best) == __float_as_uint(second);
    return model.upper(best, tied ? model.largest : Extent::of(center_offset, center_residual));
  }
};

// After a pass over the movers alone: a row's old bounds still hold for the centres that stood still.
KERNEL prove_stirred(Halves rows, Queue queue, Halves moved, Ranks ranks, Centers centers,
                     Assignment assignment, Queue loose) {
  struct Stirred : Scored {
    float own_drift, old_upper, old_lower;
  };
  const Extent largest = Extent::largest_of(moved);
  auto read = [&](i64 position) {
    const Scored it = Scored::at(position, rows, queue, moved, ranks);
    return Stirred{it, centers.drifts[assignment.labels[it.row]], assignment.upper[it.row],
                   assignment.lower[it.row]};
  };
  auto unsettled = [&](const Stirred& it) {
    const ErrorModel model = it.model(largest, rows.width);
    const bool own_moved = it.own_drift > 0;
    const float upper = own_moved ? it.upper(model) : it.old_upper;
    const float lower = least(it.old_lower, model.lower(own_moved ? it.second : it.best));
    if (!(upper < lower)) return true;
    if (own_moved) assignment.labels[it.row] = centers.movers.rows[it.index];
    set_bounds(assignment, it.row, upper, lower);
    return false;
  };
  sift<RUN / 2>(*queue.length, loose, read, unsettled, [](i64, const Stirred&) {});
}

// After a pass over all centres.
KERNEL prove_scores(Halves rows, Queue queue, Halves centers, Ranks ranks, Assignment assignment,
                    Shortlists shortlists) {
  const Extent largest = Extent::largest_of(centers);
  auto read = [&](i64 position) { return Scored::at(position, rows, queue, centers, ranks); };
  auto unsettled = [&](const Scored& it) {
    const ErrorModel model = it.model(largest, rows.width);
    const float upper = it.upper(model), lower = model.lower(it.second);
    settle(assignment, it.row, it.index, upper, lower);
    return !(upper < lower);
  };
  sift<RUN / 2>(*queue.length, shortlists.queue, read, unsettled, [&](i64 slot, const Scored& it) {
    const ErrorModel model = it.model(largest, rows.width);
    const float threshold = model.threshold(it.upper(model));
    // A threshold that would admit the padding says nothing, so its list stays empty.
    shortlists.thresholds[slot] = threshold < PADDING_OFFSET ? threshold : -infinity();
    shortlists.lengths[slot] = 0;
  });
}

STAGED_KERNEL fill_shortlists(Halves rows, Halves centers, int k, Shortlists shortlists) {
  const i64 length = *shortlists.queue.length;
  float thresholds[OWNED];
  i64 start;
  auto open = [&](i64 tile_start) {
    start = tile_start;
#pragma unroll
    for (int i = 0; i < OWNED; i++) {
      const i64 slot = start + owned_row(i);
      thresholds[i] = slot < length ? shortlists.thresholds[slot] : -infinity();
    }
  };
  auto visit = [&](Scores& scores, int first) {
#pragma unroll
    for (int i = 0; i < OWNED; i++) {
      unsigned admitted = 0;
#pragma unroll
      for (int h = 0; h < HELD; h++) {
        if (held_score(scores, i, h) <= thresholds[i]) admitted |= 1u << h;
      }
      if (!admitted) continue;
      const i64 slot = start + owned_row(i);
      int place = atomicAdd(shortlists.lengths + slot, __popc(admitted));
      for (; admitted && place < SHORTLIST; admitted &= admitted - 1) {
        shortlists.centers[slot * SHORTLIST + place++] = first + held_center(__ffs(admitted) - 1);
      }
      if (admitted) thresholds[i] = -infinity();
    }
  };
  score_tiles(rows, shortlists.queue, length, centers, k, open, visit, [] {});
}

// A team per row, and a lane per listed centre.
KERNEL decide_shortlists(Table table, Centers centers, Assignment assignment, Shortlists shortlists,
                         Queue unsure) {
  const Team team(SHORTLIST, SHORTLIST);
  const Table exact = known(centers.exact, FLOAT64);
  specialize(table, [&](const Table& X) {
    team.for_each(*shortlists.queue.length, [&](i64 slot, bool real) {
      const i64 row = shortlists.queue.rows[slot];
      const int count = shortlists.lengths[slot];
      const bool whole = count > 0 && count <= SHORTLIST;
      Ranking<double> ranking = Ranking<double>::empty();
      if (whole && team.lane < count) {
        const int j = shortlists.centers[slot * SHORTLIST + team.lane];
        ranking.offer(deciding(exact_distance(X, row, exact, j), X, row, exact, j), j);
      }
      ranking.merge_lanes(SHORTLIST);
      if (!real || team.lane) return;
      // A rival is so close that no lower bound would outlast the next move.
      if (whole) settle(assignment, row, ranking.index, infinity(), 0);
      if (!whole) enqueue(unsure, row);
    });
  });
}

#endif
