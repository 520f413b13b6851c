// Prints the GFLOP/s of float32 fused multiply-adds that THREADS threads reach with every operand in a register.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#ifdef __AVX512F__
enum { kLanes = 16 };
#else
enum { kLanes = 8 };
#endif
// Enough independent sums to fill two pipelines, and few enough for sixteen registers.
enum { kSums = 12, kRounds = 50000000, kTrials = 10, kMostThreads = 1024 };

typedef float Vector __attribute__((vector_size(4 * kLanes)));

static volatile float unknown_one = 1;

static void* multiply_add(void* result) {
  const Vector zero = {0};
  const Vector factor = zero + 0.5F * unknown_one;
  const Vector term = zero + unknown_one;
  Vector sums[kSums];
  for (int i = 0; i < kSums; ++i) sums[i] = term * (float)i;
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
    for (int i = 0; i < kSums; ++i) sums[i] = sums[i] * factor + term;
  }
  Vector total = zero;
  for (int i = 0; i < kSums; ++i) total += sums[i];
  for (int lane = 0; lane < kLanes; ++lane) *(float*)result += total[lane];
  return NULL;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int main(int count, char** arguments) {
  const int threads = count == 2 ? atoi(arguments[1]) : 0;
  if (threads < 1 || threads > kMostThreads) return fputs("usage: fma_peak THREADS\n", stderr), 2;
  static pthread_t workers[kMostThreads];
  static float results[kMostThreads];
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const double start = now();
    for (int i = 0; i < threads; ++i) {
      if (pthread_create(&workers[i], NULL, multiply_add, &results[i]) != 0) return 1;
    }
    for (int i = 0; i < threads; ++i) pthread_join(workers[i], NULL);
    const double rate = 2e-9 * kLanes * kSums * kRounds * threads / (now() - start);
    if (rate > best) best = rate;
  }
  printf("%.1f\n", best);
  return 0;
}
