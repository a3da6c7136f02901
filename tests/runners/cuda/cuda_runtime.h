// CUDA on the host, for tests: lanes, barriers, and the PTX that kernels use.
//
// Each lane is a coroutine. A warp runs as far as it can before the next one starts, and a cp.async
// spoils its destination at once but fills it only when it is waited for. So a missing wait or
// barrier gives wrong results. Layouts follow the PTX ISA's "Matrix Fragments" and "ldmatrix".
#pragma once

#include <math.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define REQUIRE(condition) ((condition) ? (void)0 : emulated::fail(#condition))

namespace emulated {

constexpr int MOST_SHARED = 227 << 10, USUAL_SHARED = 48 << 10, STACK = 64 << 10, MOST_COPIES = 1024;

[[noreturn]] static void fail(const char *condition) {
  fprintf(stderr, "emulated GPU: not true: %s\n", condition);
  abort();
}

struct Operand {
  void *place;
  uint64_t value;
};

struct Copy {
  char *to;
  const char *from;
  int size, real, group;
};

struct Lane {
  enum { READY, IN_WARP_STEP, AT_BARRIER, DONE } state;
  jmp_buf context;
  Operand *operands;
  Copy copies[MOST_COPIES];
  int pending, groups;
  alignas(16) char stack[STACK];
};

static Lane lanes[1024], *lane;
static jmp_buf scheduler;
static void (*body)();
static int shared_bytes;
alignas(128) static char shared_memory[MOST_SHARED];
static struct { unsigned x; } block_index, thread_index;

static void pause(decltype(Lane::state) state) {
  lane->state = state;
  if (!_setjmp(lane->context)) _longjmp(scheduler, 1);
}

static void live() {
  for (pause(Lane::DONE);; pause(Lane::DONE)) body();
}

static __attribute__((noinline)) void resume(int number, bool is_new = false) {
  lane = &lanes[thread_index.x = number];
  if (_setjmp(scheduler)) return;
  if (!is_new) _longjmp(lane->context, 1);
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {lane->stack, 0, STACK};
  makecontext(&start, live, 0);
  setcontext(&start);
}

static void run_block(int threads) {
  static int made;
  for (; made < threads; made++) resume(made, true);
  memset(shared_memory, 0xff, shared_bytes);
  for (int n = 0; n < threads; n++) lanes[n].state = Lane::READY, lanes[n].pending = 0;
  for (int waiting = threads; waiting;) {
    for (int turn = 0; turn < threads; turn += 32) {
      const int first = block_index.x % 2 ? threads - 32 - turn : turn;
      for (bool moved = true; moved;) {
        moved = false;
        for (int n = first; n < first + 32; n++)
          if (lanes[n].state == Lane::READY) resume(n), moved = true;
      }
    }
    waiting = 0;
    for (int n = 0; n < threads; n++) {
      REQUIRE(lanes[n].state != Lane::IN_WARP_STEP);
      if (lanes[n].state == Lane::AT_BARRIER) waiting++, lanes[n].state = Lane::READY;
    }
    REQUIRE(waiting == 0 || waiting == threads);
  }
}

static char *in_shared(uint64_t address, int size) {
  REQUIRE(address % size == 0 && address + size <= (uint64_t)shared_bytes);
  return shared_memory + address;
}

template <typename T> static Operand in(T value) {
  Operand operand = {nullptr, 0};
  memcpy(&operand.value, &value, sizeof value);
  return operand;
}
template <typename T> static Operand out(T &place) { return {&place, in(place).value}; }
template <typename T> static T as(uint64_t bits) {
  T value;
  memcpy(&value, &bits, sizeof value);
  return value;
}
template <typename T> static void set(Operand &operand, T value) {
  memcpy(operand.place, &value, sizeof value);
}

static double element(const char *type, uint64_t word, int n) {
  if (!strcmp(type, "s8")) return (int8_t)(word >> 8 * n);
  if (!strcmp(type, "u8")) return (uint8_t)(word >> 8 * n);
  if (!strcmp(type, "f16")) return as<_Float16>(word >> 16 * n);
  REQUIRE(!strcmp(type, "bf16"));
  return as<float>(word >> 16 * n << 16);
}

// A tensor core cuts each term short at the largest one's last bit, and rounds the sum toward zero.
static float tensor_core_sum(float sum, const double *products, int count) {
  double exact = sum, largest = fabs(sum);
  for (int k = 0; k < count; k++) exact += products[k], largest = fmax(largest, fabs(products[k]));
  if (!isfinite(exact) || largest == 0) return exact;
  const double unit = ldexp(1, ilogb(largest) - 24);
  double total = trunc(sum / unit) * unit;
  for (int k = 0; k < count; k++) total += trunc(products[k] / unit) * unit;
  const float nearest = total;
  return isfinite(nearest) && fabs(nearest) > fabs(total) ? nextafterf(nearest, 0) : nearest;
}

// Operands 0-3 are D, 4-7 are A, 8-9 are B, and 10-13 are C.
static void multiply(const char *text, Lane *warp) {
  char sums[8], left[8], right[8], addend[8];
  int depth;
  REQUIRE(sscanf(text, "mma.sync.aligned.m16n8k%d.row.col.%[^.].%[^.].%[^.].%s", &depth, sums, left,
                 right, addend) == 5);
  const bool bytes = depth == 32;
  REQUIRE(!strcmp(sums, bytes ? "s32" : "f32") && !strcmp(sums, addend) && bytes == (left[1] == '8'));
  double a[16][32], b[32][8];
  for (int n = 0; n < 32; n++) {
    const int group = n >> 2, thread = n % 4;
    const Operand *own = warp[n].operands;
    for (int i = 0; i < 16 && bytes; i++) {
      const int row = i < 4 || (8 <= i && i < 12) ? group : group + 8;
      a[row][thread * 4 + (i & 3) + (i < 8 ? 0 : 16)] = element(left, own[4 + i / 4].value, i % 4);
      if (i < 8)
        b[thread * 4 + (i & 3) + (i < 4 ? 0 : 16)][group] = element(right, own[8 + i / 4].value, i % 4);
    }
    for (int i = 0; i < 8 && !bytes; i++) {
      const int row = i < 2 || (4 <= i && i < 6) ? group : group + 8;
      a[row][thread * 2 + (i & 1) + (i < 4 ? 0 : 8)] = element(left, own[4 + i / 2].value, i % 2);
      if (i < 4)
        b[thread * 2 + (i & 1) + (i < 2 ? 0 : 8)][group] = element(right, own[8 + i / 2].value, i % 2);
    }
  }
  for (int n = 0; n < 32; n++)
    for (int i = 0; i < 4; i++) {
      const int row = (n >> 2) + (i < 2 ? 0 : 8), column = n % 4 * 2 + (i & 1);
      Operand *own = warp[n].operands;
      double products[32], total = 0;
      for (int k = 0; k < depth; k++) total += products[k] = a[row][k] * b[k][column];
      if (bytes) set(own[i], (uint32_t)(own[10 + i].value + (int64_t)total));
      else set(own[i], tensor_core_sum(tensor_core_sum(as<float>(own[10 + i].value), products, 8), products + 8, 8));
    }
}

// The first operands take a matrix each. The last is the address of a row.
static void load_matrices(const char *text, Lane *warp) {
  int count;
  REQUIRE(sscanf(text, "ldmatrix.sync.aligned.m8n8.x%d", &count) == 1 && strstr(text, ".shared.b16 "));
  const bool turned = strstr(text, ".trans.");
  for (int matrix = 0; matrix < count; matrix++) {
    uint16_t rows[8][8];
    for (int row = 0; row < 8; row++)
      memcpy(rows[row], in_shared(warp[8 * matrix + row].operands[count].value, 16), 16);
    for (int n = 0; n < 32; n++) {
      const int row = n / 4, column = n % 4 * 2;
      const uint32_t low = turned ? rows[column][row] : rows[row][column];
      const uint32_t high = turned ? rows[column + 1][row] : rows[row][column + 1];
      set(warp[n].operands[matrix], low | high << 16);
    }
  }
}

static void with_the_warp(void (*step)(const char *, Lane *), const char *text, Operand *operands) {
  Lane *warp = &lanes[thread_index.x / 32 * 32];
  lane->operands = operands;
  lane->state = Lane::IN_WARP_STEP;
  for (int n = 31; n >= 0; n--)
    if (warp[n].state != Lane::IN_WARP_STEP) return pause(Lane::IN_WARP_STEP);
  step(text, warp);
  for (int n = 0; n < 32; n++) warp[n].state = Lane::READY;
  pause(Lane::READY);
}

static void finish_copies(int groups_left) {
  int kept = 0;
  for (int n = 0; n < lane->pending; n++) {
    const Copy copy = lane->copies[n];
    if (copy.group >= lane->groups - groups_left) lane->copies[kept++] = copy;
    else memcpy(memset(copy.to, 0, copy.size), copy.from, copy.real);
  }
  lane->pending = kept;
}

// `x` holds the operands in the order that the text has them.
static void instruction(const char *text, Operand *x) {
  auto is = [text](const char *start) { return !strncmp(text, start, strlen(start)); };
  if (is("mma.")) return with_the_warp(multiply, text, x);
  if (is("ldmatrix.")) return with_the_warp(load_matrices, text, x);
  if (is("cp.async.commit_group")) return (void)lane->groups++;
  if (is("cp.async.wait_group ")) return finish_copies(x[0].value);
  if (is("cp.async.ca.shared.global ") || is("cp.async.cg.shared.global ")) {
    const int size = x[2].value, real = x[3].value;
    REQUIRE(size == 16 || (is("cp.async.ca") && (size == 4 || size == 8)));
    REQUIRE(x[1].value % size == 0 && real <= size && lane->pending < MOST_COPIES);
    char *to = (char *)memset(in_shared(x[0].value, size), 0xff, size);
    lane->copies[lane->pending++] = {to, (const char *)x[1].value, size, real, lane->groups};
  } else if (is("dp4a.")) {
    const char left[] = {text[5], '8', 0}, right[] = {text[9], '8', 0};
    uint32_t sum = x[3].value;
    for (int n = 0; n < 4; n++) sum += (int)(element(left, x[1].value, n) * element(right, x[2].value, n));
    set(x[0], sum);
  } else if (is("cvt.f32.f16 ")) {
    set(x[0], (float)as<_Float16>(x[1].value));
  } else if (is("cvt.rn.f16.f32 ")) {
    set(x[0], (_Float16)as<float>(x[1].value));
  } else {
    REQUIRE(is("cvt.rn.bf16.f32 "));
    const uint32_t bits = x[1].value, rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    set(x[0], (uint16_t)(isnan(as<float>(bits)) ? 0x7fff : rounded));
  }
}

static int allowed_shared = USUAL_SHARED;

template <typename... Pointers> struct Launch {
  static inline void (*kernel)(Pointers...);
  static inline void **arguments;
  template <size_t... N> static void call() { kernel(*(Pointers *)arguments[N]...); }
  static void run() { call<__integer_pack(sizeof...(Pointers))...>(); }
};

}  // namespace emulated

#define blockIdx emulated::block_index
#define threadIdx emulated::thread_index

static void __syncthreads() { emulated::pause(emulated::Lane::AT_BARRIER); }
static size_t __cvta_generic_to_shared(const void *p) { return (const char *)p - emulated::shared_memory; }
static float __int_as_float(int bits) { return emulated::as<float>(bits); }
#define ROUNDED(name, op) \
  static inline float __f##name##_rn(float a, float b) { return a op b; } \
  static inline double __d##name##_rn(double a, double b) { return a op b; }
ROUNDED(add, +) ROUNDED(sub, -) ROUNDED(mul, *) ROUNDED(div, /)

enum cudaError_t { cudaSuccess };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
typedef struct Stream *cudaStream_t;

template <typename Kernel> static cudaError_t cudaFuncSetAttribute(Kernel, cudaFuncAttribute, int bytes) {
  emulated::allowed_shared = bytes;
  return cudaSuccess;
}

template <typename... Pointers>
static cudaError_t cudaLaunchKernel(void (*kernel)(Pointers...), unsigned blocks, unsigned threads,
                                    void **arguments, int shared, cudaStream_t) {
  using namespace emulated;
  REQUIRE(blocks > 0 && blocks < 1u << 31 && threads > 0 && threads <= 1024 && threads % 32 == 0);
  REQUIRE(shared <= allowed_shared && shared <= MOST_SHARED);
  Launch<Pointers...>::kernel = kernel, Launch<Pointers...>::arguments = arguments;
  body = Launch<Pointers...>::run, shared_bytes = shared;
  for (block_index.x = blocks; block_index.x--;) run_block(threads);
  return cudaSuccess;
}
