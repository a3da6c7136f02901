/* Loaded once into a sandbox: the timing loop, and a hold on OpenMP, whose threads must outlive
   each candidate. */
#include <time.h>

int omp_get_thread_num(void);
int tuner_thread(void) { return omp_get_thread_num(); }

/* Mean seconds of one call. */
double tuner_time(void (*run)(void **, int), void **arguments, int threads, long calls) {
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  for (long call = 0; call < calls; call++) run(arguments, threads);
  clock_gettime(CLOCK_MONOTONIC, &end);
  return (end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) * 1e-9) / calls;
}
