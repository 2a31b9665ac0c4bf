// The tensor cores' pipeline: scores for tiles of BLOCK queued rows against panels of centres.

#if TENSOR_CORES

// A step multiplies CHUNK columns, while the next two are fetched. Rows of up to STAGES chunks are
// fetched only once.
constexpr int STAGES = 3;
constexpr int PIECE = 8;  // The float16 cells in 16 bytes, which copies and ldmatrix move.
constexpr int PIECES = CHUNK / PIECE;
constexpr int OWNED = 4;         // Rows for which a thread holds scores.
constexpr int HELD = PANEL / 4;  // Scores that it holds for each of them.

typedef u16 Chunk[BLOCK][CHUNK];

struct Stages {
  Chunk rows[STAGES], centers[STAGES];
  float row_offsets[STAGES][BLOCK], center_offsets[STAGES][PANEL];
};
static_assert(sizeof(Stages) == STAGED_BYTES && PANEL == BLOCK);

// Where a piece lies in its row, so that the 8 rows of a matrix fall in different memory banks.
DEVICE int swizzled(int row, int piece) { return (piece ^ (row & (PIECES - 1))) * PIECE; }

// Scores are [64 rows][8 centres][as in multiply_add], and a warp has 16 of each 64 rows.
typedef float Scores[2][PANEL / 8][4];
DEVICE int owned_row(int i) { return i / 2 * 64 + warp_index() * 16 + i % 2 * 8 + lane_index() / 4; }
DEVICE int held_center(int h) { return h / 2 * 8 + lane_index() % 4 * 2 + h % 2; }
DEVICE float& held_score(Scores& scores, int i, int h) {
  return scores[i / 2][h / 2][i % 2 * 2 + h % 2];
}

// Add the products of so many pieces, for `count` centres at least.
DEVICE void multiply_chunk(Scores& scores, const Chunk& rows, const Chunk& centers, int pieces,
                           int count) {
  const int lane = lane_index();
#pragma unroll 1
  for (int piece = 0; piece < pieces; piece += 2) {
    unsigned a[2][4], b[4];
#pragma unroll
    for (int m = 0; m < 2; m++) {
      const int row = m * 64 + warp_index() * 16 + lane % 16;
      load_matrices(a[m], &rows[row][swizzled(row, piece + lane / 16)]);
    }
#pragma unroll
    for (int n = 0; n < PANEL / 8; n += 2) {
      if (n && !(n & (n - 1)) && n * 8 >= count) break;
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

// Copies the operands of a block's steps to shared memory, one step per call and on across tiles.
// A warp copies its own 32 lines of a chunk, with PIECES lanes to a line.
struct Fetcher {
  Stages& stages;
  const Halves &rows, &centers;
  const Queue& queue;
  const i64 length;
  const int k;
  i64 start = (i64)blockIdx.x * BLOCK;
  unsigned row = row_from(start), next_row = row_from(start + thread_count());
  int first = 0, column = 0, stage = 0, row_stage = 0;

  DEVICE unsigned row_from(i64 tile_start) const {
    return queue.rows[min(tile_start + threadIdx.x, length - 1)];
  }

  DEVICE bool keeps_rows() const { return rows.width <= STAGES * CHUNK; }

  template <class Source>
  DEVICE void copy_chunk(Chunk& chunk, const u16* cells, Source source_of) const {
    const int piece = lane_index() % PIECES, offset = lane_index() / PIECES;
    const int from = column + piece * PIECE, line = warp_index() * WARP + offset;
    const char* origin = (const char*)(cells + from);
#pragma unroll
    for (int i = 0; i < WARP; i += WARP / PIECES) {
      const char* source = origin + (u64)source_of(line + i) * (rows.width * 2u);
      u16* target = &chunk[line + i][swizzled(offset + i % PIECES, piece)];
      if (from < rows.width) start_copy<16>(target, source);
    }
  }

  DEVICE void operator()() {
    if (start < length) {
      if (first == 0 || !keeps_rows()) {
        copy_chunk(stages.rows[row_stage], rows.cells,
                   [&](int line) { return __shfl_sync(ALL_LANES, row, line); });
        row_stage = (row_stage + 1) % STAGES;
      }
      copy_chunk(stages.centers[stage], centers.cells,
                 [&](int line) { return (unsigned)(first + line); });
      if (column == 0) {
        start_copy<4>(&stages.center_offsets[stage][threadIdx.x],
                      centers.offsets + first + threadIdx.x);
        if (first == 0) start_copy<4>(&stages.row_offsets[stage][threadIdx.x], rows.offsets + row);
      }
      stage = (stage + 1) % STAGES;
      if ((column += CHUNK) >= rows.width) column = 0, first += PANEL;
      if (first >= k) first = 0, start += thread_count(), row = next_row;
      // Asked for a step early, so that nobody waits for it.
      next_row = row_from(start + thread_count());
    }
    close_copy_group();
  }
};

// For each of the block's tiles, call open(its first position in the queue), visit(scores, first
// centre) for each panel, and close(). A score estimates half the squared distance. Centres are
// padded to whole panels, with offsets too high to matter.
template <class Open, class Visit, class Close>
DEVICE void score_tiles(const Halves& rows, const Queue& queue, i64 length, const Halves& centers,
                        int k, Open open, Visit visit, Close close) {
  if ((i64)blockIdx.x * BLOCK >= length) return;
  Stages& stages = staged_memory<Stages>();
  Fetcher fetch{stages, rows, centers, queue, length, k};
  fetch();
  fetch();
  const int chunks = (int)divide_up(rows.width, CHUNK);
  int stage = 0, row_stage = 0;
  for (i64 start = (i64)blockIdx.x * BLOCK; start < length; start += thread_count()) {
    open(start);
    float offsets[OWNED];
    for (int first = 0; first < k; first += PANEL) {
      if (first && fetch.keeps_rows()) row_stage = (row_stage + STAGES - chunks) % STAGES;
      Scores scores;
      int column = 0;
      do {
        await_copies<STAGES - 2>();
        __syncthreads();
        if (column == 0) {
#pragma unroll
          for (int i = 0; i < OWNED; i++) {
            if (first == 0) offsets[i] = stages.row_offsets[stage][owned_row(i)];
          }
#pragma unroll
          for (int h = 0; h < HELD; h++) {
            const float offset = stages.center_offsets[stage][held_center(h)];
#pragma unroll
            for (int i = 0; i < OWNED; i++) held_score(scores, i, h) = offsets[i] + offset;
          }
        }
        fetch();
        const int pieces = min(CHUNK, rows.width - column) / PIECE;
        multiply_chunk(scores, stages.rows[row_stage], stages.centers[stage], pieces, k - first);
        stage = (stage + 1) % STAGES, row_stage = (row_stage + 1) % STAGES;
      } while ((column += CHUNK) < rows.width);
      visit(scores, first);
    }
    close();
  }
}

#endif
