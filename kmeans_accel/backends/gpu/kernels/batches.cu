// Adding a labelled batch to a codebook. Each sum has one thread, which takes its rows in order.

struct Book {
  Table means;
  Table axes;
  double* masses;
  double* spreads;
  double* errors;
  double* stretches;  // (k, d)
};

struct Batch {
  const int* labels;
  const double* weights;
  const i64* members;  // The rows, by cluster.
  const i64* starts;   // Where each cluster's begin, and then their number.
  double* heights;     // Each row's gap from its mean, along the axis.
  double* squares;
};

KERNEL measure_gaps(Table X, Batch batch, Book book) {
  for (i64 row = thread_index() / WARP; row < X.n; row += thread_count() / WARP) {
    const int j = batch.labels[row];
    double height = 0, square = 0;
    for (int column = lane_index(); column < X.d; column += WARP) {
      const double gap = cell(X, row, column) - cell(book.means, j, column);
      height += gap * cell(book.axes, j, column);
      square = add_square(square, gap);
    }
    height = lane_sum(height);
    square = lane_sum(square);
    if (lane_index() == 0) {
      batch.heights[row] = height;
      batch.squares[row] = square;
    }
  }
}

// A thread per cluster and column.
KERNEL pull_means(Table X, Batch batch, Book book) {
  for (i64 index = thread_index(); index < book.means.n * X.d; index += thread_count()) {
    const i64 j = index / X.d, column = index % X.d;
    const double mean = cell(book.means, j, column);
    double added = 0, pull = 0, stretch = 0;
    for (i64 place = batch.starts[j]; place < batch.starts[j + 1]; place++) {
      const i64 row = batch.members[place];
      const double weight = weight_of(batch.weights, row), gap = cell(X, row, column) - mean;
      added += weight;
      pull += weight * gap;
      stretch += weight * batch.heights[row] * gap;
    }
    if (added > 0) set_cell(book.means, j, column, mean + pull / (book.masses[j] + added));
    book.stretches[index] = book.spreads[j] * cell(book.axes, j, column) + stretch;
  }
}

// A thread per cluster. No part of a new axis is larger than `size`, so no square overflows.
KERNEL turn_axes(Batch batch, Book book) {
  for (i64 j = thread_index(); j < book.means.n; j += thread_count()) {
    const double* turned = book.stretches + j * book.means.d;
    double added = 0, error = 0, square = 0;
    for (i64 place = batch.starts[j]; place < batch.starts[j + 1]; place++) {
      const i64 row = batch.members[place];
      added += weight_of(batch.weights, row);
      error += weight_of(batch.weights, row) * batch.squares[row];
    }
    book.masses[j] += added;
    book.errors[j] = error;
    const double size = book.spreads[j] + error;
    if (!(added > 0 && size > 1e-300)) continue;
    for (int column = 0; column < book.means.d; column++) {
      square = add_square(square, turned[column] / size);
    }
    if (square == 0) continue;
    book.spreads[j] = sqrt(square) * size;
    for (int column = 0; column < book.means.d; column++) {
      set_cell(book.axes, j, column, turned[column] / size / sqrt(square));
    }
  }
}
