// The scores of each slice of a summary.

struct Finishing {
  Stored summary;
  double* out;  // (SCORES, slices)
  Index slices;
};

extern "C" __global__ void __launch_bounds__(THREADS) finish(const Finishing job) {
  const Index cell = Index(blockIdx.x) * THREADS + threadIdx.x;
  if (cell < job.slices)
    store(job.out, job.slices, cell, scores(fetch<2 * ROWS>(job.summary, job.slices, cell)));
}
