// Greedy k-means++ in float64. Sums go by tiles of BLOCK rows, in an order that the data fixes.

struct Seeding {
  const double* weights;
  double* closest;  // Each row's distance to the nearest centre so far.
  u8* tempted;      // Whether one of the last candidates is nearer still.
  double* tile_masses;
};

DEVICE double sum_parts(const double* parts) {
  double sum = 0;
#pragma unroll 8
  for (int i = 0; i < BLOCK; i++) sum += parts[i];
  return sum;
}

// gains (candidates, tiles): how much each candidate would lower each tile's mass.
KERNEL propose_centers(Table X, Table candidates, Seeding seeding, double* gains) {
  __shared__ ExactTile tile;
  __shared__ double parts[EXACT_WIDTH][BLOCK + 1];
  const i64 tiles = divide_up(X.n, BLOCK);
  for (i64 t = blockIdx.x; t < tiles; t += gridDim.x) {
    const Seat seat = seat_in(t, X.n);
    const double closest = seeding.closest[seat.row];
    const double weight = seat.real ? weight_of(seeding.weights, seat.row) : 0;
    bool tempted = false;
    for (int first = 0; first < candidates.n; first += EXACT_WIDTH) {
      double sums[EXACT_WIDTH];
      tile_distances(tile, X, seat.row, candidates, first, ExactReader(), sums);
#pragma unroll
      for (int j = 0; j < EXACT_WIDTH; j++) {
        const bool nearer = first + j < candidates.n && sums[j] < closest;
        parts[j][threadIdx.x] = nearer ? weight * (closest - sums[j]) : 0;
        tempted |= nearer;
      }
      __syncthreads();
      const i64 candidate = first + threadIdx.x;
      if (threadIdx.x < EXACT_WIDTH && candidate < candidates.n) {
        gains[candidate * tiles + t] = sum_parts(parts[threadIdx.x]);
      }
    }
    if (seat.real) seeding.tempted[seat.row] = tempted;
  }
}

KERNEL commit_center(Table X, Table candidates, int chosen, Seeding seeding) {
  __shared__ double parts[BLOCK];
  for (i64 t = blockIdx.x; t * BLOCK < X.n; t += gridDim.x) {
    const i64 row = t * BLOCK + threadIdx.x;
    double mass = 0;
    if (row < X.n) {
      if (seeding.tempted[row]) {
        const double distance = exact_distance(X, row, candidates, chosen);
        seeding.closest[row] = least(seeding.closest[row], distance);
      }
      mass = weight_of(seeding.weights, row) * seeding.closest[row];
    }
    parts[threadIdx.x] = mass;
    __syncthreads();
    if (threadIdx.x == 0) seeding.tile_masses[t] = sum_parts(parts);
    __syncthreads();
  }
}

// Cut [begin, end) into BLOCK parts and sum the mass of each. Returns their length.
template <class Mass>
DEVICE i64 weigh_parts(double* parts, Mass mass, i64 begin, i64 end) {
  const i64 step = divide_up(end - begin, BLOCK), own = begin + threadIdx.x * step;
  double sum = 0;
  for (i64 index = own; index < min(own + step, end); index++) sum += mass(index);
  __syncthreads();
  parts[threadIdx.x] = sum;
  __syncthreads();
  return step;
}

// The index at which the running mass exceeds the target, of which the rest is left. Rounding can
// never lead to an index of no mass.
template <class Mass>
DEVICE i64 locate(double* parts, Mass mass, i64 begin, i64 end, double& target) {
  while (end - begin > 1) {
    const i64 step = weigh_parts(parts, mass, begin, end);
    int chosen = 0;
    double running = 0, passed = 0;
    for (int i = 0; i < BLOCK && running <= target; running += parts[i++]) {
      if (parts[i] > 0) chosen = i, passed = running;
    }
    target -= passed;
    begin += chosen * step;
    end = min(end, begin + step);
  }
  return begin;
}

// A block per uniform.
KERNEL draw_rows(i64 n, Seeding seeding, const double* tile_weights, const double* uniforms,
                 int count, i64* rows) {
  __shared__ double parts[BLOCK];
  const i64 tiles = divide_up(n, BLOCK);
  bool by_weight = false;
  auto tile_mass = [&](i64 t) { return by_weight ? tile_weights[t] : seeding.tile_masses[t]; };
  auto row_mass = [&](i64 row) {
    return weight_of(seeding.weights, row) * (by_weight ? 1 : seeding.closest[row]);
  };
  weigh_parts(parts, tile_mass, 0, tiles);
  if (sum_parts(parts) == 0) {
    by_weight = true;
    weigh_parts(parts, tile_mass, 0, tiles);
  }
  const double total = sum_parts(parts);
  for (int draw = blockIdx.x; draw < count; draw += gridDim.x) {
    double target = uniforms[draw] * total;
    const i64 first = locate(parts, tile_mass, 0, tiles, target) * BLOCK;
    const i64 row = locate(parts, row_mass, first, min(first + BLOCK, n), target);
    if (threadIdx.x == 0) rows[draw] = row;
  }
}
