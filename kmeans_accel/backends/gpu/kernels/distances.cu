// Distances from a block's rows to a few centres at a time, through shared memory.

constexpr int TILE_COLUMNS = 16;

template <class T, int WIDTH>
struct Tile {
  alignas(16) T centers[TILE_COLUMNS][WIDTH];
  T rows[TILE_COLUMNS][BLOCK + 1];  // The odd stride spreads a row over the memory banks.
  i64 members[BLOCK];
};

// Call put(member, column, get(member, column)) for BLOCK rows of a tile's columns. Neighbouring
// threads take neighbouring cells, and each asks for several before it waits for one.
template <class Get, class Put>
DEVICE void load_cells(int columns, Get get, Put put) {
  constexpr int BATCH = 4;
  const Team team(max(columns, BATCH), TILE_COLUMNS);
  const int step = BLOCK >> team.shift;
  if (team.lane >= columns) return;
#pragma unroll 2
  for (int first = threadIdx.x >> team.shift; first < BLOCK; first += BATCH * step) {
    decltype(get(0, 0)) values[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; i++) values[i] = get(first + i * step, team.lane);
#pragma unroll
    for (int i = 0; i < BATCH; i++) put(first + i * step, team.lane, values[i]);
  }
}

// Sum the squared differences between this thread's row and WIDTH centres from `first` on, in
// column order, and return the row's squared norm. The whole block calls it with first = 0, WIDTH
// and so on. Sums past the last centre mean nothing.
template <class T, int WIDTH, class Read>
DEVICE T tile_distances(Tile<T, WIDTH>& tile, const Table& X, i64 row, const Table& centers,
                        int first, Read read, T (&sums)[WIDTH]) {
  constexpr int GROUP = WIDTH / 4;
  const int count = (int)min((i64)WIDTH, centers.n - first);
  T norm = 0;
#pragma unroll
  for (int j = 0; j < WIDTH; j++) sums[j] = 0;
  tile.members[threadIdx.x] = row;
  for (int start = 0; start < X.d; start += TILE_COLUMNS) {
    const int columns = min(TILE_COLUMNS, X.d - start);
    __syncthreads();
    if (first == 0 || X.d > TILE_COLUMNS) {
      specialize(X, [&](const Table& rows) {
        load_cells(
            columns,
            [&](int member, int column) { return read(rows, tile.members[member], start + column); },
            [&](int member, int column, T value) { tile.rows[column][member] = value; });
      });
    }
    for (int index = threadIdx.x; index < WIDTH * columns; index += BLOCK) {
      const int j = index % WIDTH, column = index / WIDTH;
      tile.centers[column][j] = j < count ? read(centers, first + j, start + column) : 0;
    }
    __syncthreads();
    for (int column = 0; column < columns; column++) {
      const T value = tile.rows[column][threadIdx.x];
      norm = add_square(norm, value);
#pragma unroll
      for (int group = 0; group < WIDTH; group += GROUP) {
        if (group >= count) continue;
#pragma unroll
        for (int j = group; j < group + GROUP; j++) {
          sums[j] = add_square(sums[j], value - tile.centers[column][j]);
        }
      }
    }
  }
  return norm;
}

// The row's two nearest centres. Its squared norm is left in `norm`.
template <class T, int WIDTH, class Read>
DEVICE Ranking<T> tile_ranking(Tile<T, WIDTH>& tile, const Table& X, i64 row, const Table& centers,
                               Read read, T& norm) {
  Ranking<T> ranking = Ranking<T>::empty();
  for (int first = 0; first < centers.n; first += WIDTH) {
    T sums[WIDTH];
    norm = tile_distances(tile, X, row, centers, first, read, sums);
    const int count = (int)centers.n - first;
#pragma unroll
    for (int j = 0; j < WIDTH; j++) {
      if (j < count) ranking.offer(sums[j], first + j);
    }
  }
  return ranking;
}

constexpr int EXACT_WIDTH = 16;
typedef Tile<double, EXACT_WIDTH> ExactTile;

struct ExactReader {
  DEVICE double operator()(const Table& table, i64 row, int column) const {
    return cell(table, row, column);
  }
};

// This thread's row in a tile of BLOCK consecutive rows. Threads past the end repeat the last one,
// so that all of them reach the barriers.
struct Seat {
  i64 row;
  bool real;
};

DEVICE Seat seat_in(i64 tile, i64 n) {
  const i64 row = tile * BLOCK + threadIdx.x;
  return {min(row, n - 1), row < n};
}

KERNEL transform(Table X, Table centers, Table distances) {
  __shared__ ExactTile tile;
  for (i64 t = blockIdx.x; t * BLOCK < X.n; t += gridDim.x) {
    const Seat seat = seat_in(t, X.n);
    for (int first = 0; first < centers.n; first += EXACT_WIDTH) {
      double sums[EXACT_WIDTH];
      tile_distances(tile, X, seat.row, centers, first, ExactReader(), sums);
#pragma unroll
      for (int j = 0; j < EXACT_WIDTH; j++) {
        if (seat.real && first + j < centers.n) {
          set_cell(distances, seat.row, first + j, sqrt(sums[j]));
        }
      }
    }
  }
}

// How much farther each row's second nearest centre is than its nearest.
KERNEL measure_margins(Table X, Table centers, double* margins) {
  __shared__ ExactTile tile;
  for (i64 t = blockIdx.x; t * BLOCK < X.n; t += gridDim.x) {
    const Seat seat = seat_in(t, X.n);
    double norm;
    const Ranking<double> ranking = tile_ranking(tile, X, seat.row, centers, ExactReader(), norm);
    if (seat.real) margins[seat.row] = ranking.second - ranking.best;
  }
}

// Each row's exact distance to its own centre, of float64 centres.
KERNEL measure_own(Table X, Table centers, const int* labels, double* distances) {
  __shared__ double gaps[TILE_COLUMNS][BLOCK + 1];
  for (i64 t = blockIdx.x; t * BLOCK < X.n; t += gridDim.x) {
    double sum = 0;
    for (int start = 0; start < X.d; start += TILE_COLUMNS) {
      const int columns = min(TILE_COLUMNS, X.d - start);
      specialize(X, [&](const Table& rows) {
        auto gap = [&](int member, int column) {
          const i64 row = min(t * BLOCK + member, X.n - 1);
          const double center = cell(known(centers, FLOAT64), labels[row], start + column);
          return cell(rows, row, start + column) - center;
        };
        load_cells(columns, gap,
                   [&](int member, int column, double value) { gaps[column][member] = value; });
      });
      __syncthreads();
      for (int column = 0; column < columns; column++) {
        sum = add_square(sum, gaps[column][threadIdx.x]);
      }
      __syncthreads();
    }
    const Seat seat = seat_in(t, X.n);
    if (seat.real) distances[seat.row] = sum;
  }
}
