/* A kernel's team of OpenMP threads: timing it, seeing whether it has its cores to itself, and
   making it give way when it has not. This library also keeps OpenMP loaded, whose threads must
   outlive each kernel. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

int omp_get_num_procs(void);

typedef void Function(void **arguments, int threads);

/* Times are in seconds. */
#define WAKE_UP 30e-6     /* What a thread may wait to start on a core that is idle. */
#define WATCHED 8e-3      /* The time in calls between two looks at the team. */
#define CROWDED_SHARE 0.2 /* Of that time, the wait that shows the cores to be crowded. */
#define CROWDED_LOOKS 3   /* Threads that have just woken often share a core for a look or two. */
#define SHORTEST_BACKOFF 0.25
#define LONGEST_BACKOFF 1.0
#define RELAPSE 0.1       /* With a back-off's own length, how soon after it the next is doubled. */
#define SHORT_CALL 150e-6 /* Work that one thread finishes sooner than it could wake others. */

static double now(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

/* The mean time of one call. */
double tuner_time(Function *run, void **arguments, int threads, long calls) {
  double start = now(CLOCK_MONOTONIC);
  for (long call = 0; call < calls; call++) run(arguments, threads);
  return (now(CLOCK_MONOTONIC) - start) / calls;
}

/* How many threads OpenMP gives when it is asked for `threads`. */
int tuner_team_size(int threads) {
  int size = 0;
#pragma omp parallel num_threads(threads) reduction(+ : size)
  size++;
  return size;
}

/* How long Linux has kept this thread waiting for a core since it last asked. */
static double own_wait(void) {
  static __thread double before;
  char text[96] = "";
  long long running, waiting, starts;
  int file = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
  if (file < 0) return 0;
  long size = read(file, text, sizeof text - 1);
  close(file);
  if (size <= 0 || sscanf(text, "%lld %lld %lld", &running, &waiting, &starts) != 3) return 0;
  double total = waiting * 1e-9 - starts * WAKE_UP, wait = total - before;
  before = total;
  return wait;
}

/* The longest such wait in the calling thread's team. */
double tuner_team_wait(int threads) {
  double longest = 0;
#pragma omp parallel num_threads(threads) reduction(max : longest)
  longest = own_wait();
  return longest;
}

/* A thread that spins at a barrier for one that has lost its core wastes whole time slices.
   GCC's OpenMP and LLVM's both stop spinning while a process has more OpenMP threads than
   processors, and GCC's has no other way to ask for that once it has loaded. So to back off, a
   second team sleeps beside the first. Back-offs double while the crowding lasts. */
int tuner_gives_way = 1;
static int in_backoff, backoffs;
static double backoff, backoff_ended;

static void *sleep_for(void *seconds) {
  usleep(1e6 * *(double *)seconds);
  return 0;
}

/* OpenMP ends the process if it cannot start a thread, so plain threads try first. */
static int can_start(int count) {
  pthread_t threads[count];
  double moment = 1e-3;
  int started = 0;
  while (started < count && !pthread_create(&threads[started], 0, sleep_for, &moment)) started++;
  for (int n = 0; n < started; n++) pthread_join(threads[n], 0);
  return started == count;
}

static void *hold_backoff(void *threads) {
  int sleepers = omp_get_num_procs() - (long)threads + 2;
  if (sleepers < 2 || !can_start(sleepers)) sleepers = 1;
#pragma omp parallel num_threads(sleepers)
  sleep_for(&backoff);
  backoff_ended = now(CLOCK_MONOTONIC);
  __atomic_fetch_add(&backoffs, 1, __ATOMIC_RELAXED);
  __atomic_store_n(&in_backoff, 0, __ATOMIC_RELEASE);
  return 0;
}

static void begin_backoff(long threads) {
  pthread_t holder;
  if (__atomic_exchange_n(&in_backoff, 1, __ATOMIC_ACQUIRE)) return;
  double since = now(CLOCK_MONOTONIC) - backoff_ended;
  backoff = since < backoff + RELAPSE ? 2 * backoff : SHORTEST_BACKOFF;
  if (backoff > LONGEST_BACKOFF) backoff = LONGEST_BACKOFF;
  if (pthread_create(&holder, 0, hold_backoff, (void *)threads))
    __atomic_store_n(&in_backoff, 0, __ATOMIC_RELEASE);
  else
    pthread_detach(holder);
}

/* Takes note of `seconds` in calls, and now and then looks at how long the team has waited. */
static void watch(int threads, double seconds) {
  static __thread double watched;
  static __thread int evidence;
  if ((watched += seconds) < WATCHED) return;
  if (tuner_team_wait(threads) <= CROWDED_SHARE * watched) {
    if (evidence) evidence--;
  } else if (++evidence == CROWDED_LOOKS) {
    evidence = 1; /* Crowding that is still there afterwards is believed sooner. */
    begin_backoff(threads);
  }
  watched = 0;
}

/* Calls a kernel's function. `quickest` is for its least time with the team, or 0 until known. */
void tuner_call(Function *function, void **arguments, int threads, double *quickest) {
  static __thread int backoffs_seen;
  if (threads == 1 || !tuner_gives_way) {
    function(arguments, threads);
  } else if (!__atomic_load_n(&in_backoff, __ATOMIC_RELAXED)) {
    if (backoffs_seen != backoffs) { /* Waits in a back-off say nothing of the time after. */
      backoffs_seen = backoffs;
      tuner_team_wait(threads);
    }
    /* The coarse clock costs nanoseconds. Its ticks sample the calls that are shorter. */
    double start = now(CLOCK_MONOTONIC_COARSE);
    function(arguments, threads);
    watch(threads, now(CLOCK_MONOTONIC_COARSE) - start);
  } else if (*quickest && *quickest * threads < SHORT_CALL) {
    function(arguments, 1);
  } else {
    double seconds = tuner_time(function, arguments, threads, 1);
    if (!*quickest || seconds < *quickest) *quickest = seconds;
  }
}
