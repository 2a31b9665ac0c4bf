// Lists of rows that one kernel fills for the next, without the host knowing their lengths.

// Rows in no particular order: no answer depends on it.
struct Queue {
  unsigned* rows;
  u64* length;
};

DEVICE void enqueue(const Queue& queue, i64 row) {
  queue.rows[atomicAdd(queue.length, 1ull)] = (unsigned)row;
}

// Read `count` items, each with a `row`, and queue those that `pick` wants, calling
// queued(slot, item). A warp reads ITEMS items per lane before it uses any, and reserves room for all
// of them at once: that spares the one counter, and keeps neighbours together.
template <int ITEMS, class Read, class Pick, class Queued>
DEVICE void sift(i64 count, const Queue& queue, Read read, Pick pick, Queued queued) {
  const int lane = lane_index();
  for (i64 first = (thread_index() - lane) * ITEMS; first < count; first += thread_count() * ITEMS) {
    decltype(read(0)) items[ITEMS];
#pragma unroll
    for (int i = 0; i < ITEMS; i++) items[i] = read(min(first + i * WARP + lane, count - 1));
    __syncwarp();
    unsigned votes[ITEMS];
    int found = 0;
#pragma unroll
    for (int i = 0; i < ITEMS; i++) {
      votes[i] = __ballot_sync(ALL_LANES, first + i * WARP + lane < count && pick(items[i]));
      found += __popc(votes[i]);
    }
    if (!found) continue;
    i64 room = __shfl_sync(ALL_LANES, lane ? 0 : atomicAdd(queue.length, (u64)found), 0);
#pragma unroll
    for (int i = 0; i < ITEMS; i++) {
      const i64 slot = room + __popc(votes[i] & ((1u << lane) - 1));
      if (votes[i] >> lane & 1) queue.rows[slot] = items[i].row, queued(slot, items[i]);
      room += __popc(votes[i]);
    }
  }
}
