/* Templates for the helpers of generated code; helpers.py picks and fills them.
   $T is the type, $S its element, $R the type that a to_ helper gives,
   $N its lanes, and $M the integer type of the same shape.
   A line `//: NAMES PATTERN` starts a variant of the helpers NAMES, for what matches the regular
   expression: `TYPE/DIALECT`. The first variant that matches is used.
   The most used are macros, which the compiler handles faster.
   One that calls a __builtin_ia32_ function gives way to the next under a Clang that lacks it. */

//: type .*x1/
typedef $C $T;
//: type
typedef $C $T __attribute__((vector_size($bytes)));

//: min
static inline $T min_$T($T a, $T b) { return a < b ? a : b; }
//: max
static inline $T max_$T($T a, $T b) { return a > b ? a : b; }
//: mod
static inline $T mod_$T($T a, $T b) { return (a % b + b) % b; }
//: div
static inline $T div_$T($T a, $T b) { return (a - mod_$T(a, b)) / b; }

//: splat .*/cuda
#define splat_$T(x) (($S)(x))
//: splat
#define splat_$T(x) (($S)(x) - ($T){0})
//: select .*x1/
static inline $T select_$T(int mask, $T a, $T b) { return mask ? a : b; }
//: select
static inline $T select_$T($M mask, $T a, $T b) { return ($T)((mask & ($M)a) | (~mask & ($M)b)); }
//: mask
/* The lanes from low up to high. */
static inline $T mask_$T(i64x1 low, i64x1 high) {
  const $T lane = {$iota};
  return (lane >= splat_$T(low < 0 ? 0 : low > $N ? $N : low))
       & (lane < splat_$T(high < 0 ? 0 : high > $N ? $N : high));
}
//: bitmask
static inline $T bitmask_$T(i64x1 low, i64x1 high) {
  return high > low ? (1u << high) - (1u << low) : 0;
}
//: blend
static inline $T blend_$T($T inside, $T outside, i64x1 low, i64x1 high) {
  return select_$T(mask_$M(low, high), inside, outside);
}

//: unaligned .*x1/
typedef $C unaligned_$T __attribute__((aligned(1), may_alias));
//: unaligned
typedef $C unaligned_$T __attribute__((vector_size($bytes), aligned(1), may_alias));
//: load
#define load_$T(p) (($T)*(const unaligned_$T *)(p))
//: store
#define store_$T(p, v) (*(unaligned_$T *)(p) = (v))

//: repeat
/* The 32 bits at p, in every lane. */
#define repeat_$T(p) splat_$T(*(const unaligned_$S *)(p))
//: evens [fi]32x8/avx
static inline $T evens_$T($T a, $T b) {
  __asm__("vshufps $$0xd8, %2, %1, %0; vpermpd $$0xd8, %0, %0" : "=x"(a) : "x"(a), "x"(b));
  return a;
}
//: zip_low,zip_high,evens
#ifdef __clang__
#define ${name}_$T(a, b) __builtin_shufflevector(a, b, $picks)
#else
#define ${name}_$T(a, b) __builtin_shuffle(a, b, ($M){$picks})
#endif
//: load_evens
/* Every other element. The two loads overlap, so that nothing past the last is read. */
#define load_evens_$T(p) evens_$T(load_$T(p), load_$T((p) + $N - 1))
//: store_lanes
/* Stores part n of the vector v, when that is cut into parts of this type. */
#define store_lanes_$T(p, v, n) (*(unaligned_$T *)(p) = ((const unaligned_$T *)&(v))[n])

//: load_part [fi]32x16/avx512
static inline $T load_part_$T(const $S *p, i64x1 low, i64x1 high) {
  return ($T)__builtin_ia32_loadups512_mask((const float *)p, (f32x16){0}, bitmask_u32x1(low, high));
}
//: load_part f64x8/avx512
static inline $T load_part_$T(const $S *p, i64x1 low, i64x1 high) {
  return __builtin_ia32_loadupd512_mask(p, ($T){0}, bitmask_u32x1(low, high));
}
//: load_part ([fi]32x8|f64x4)/avx
static inline $T load_part_$T(const $S *p, i64x1 low, i64x1 high) {
  return ($T)__builtin_ia32_maskloadps256((const f32x8 *)p, (i32x8)mask_$M(low, high));
}
//: load_part
static inline $T load_part_$T(const $S *p, i64x1 low, i64x1 high) {
  if (low == 0 && high == $N) return load_$T(p);
  $T v = {0};
  if (__builtin_constant_p(low) && __builtin_constant_p(high) && low == 0 && high > 0)
    __builtin_memcpy(&v, p, high * sizeof *p);
  else for (i64x1 lane = low; lane < high; lane++) v[lane] = p[lane];
  return v;
}

//: store_part [fi]32x16/avx512
static inline void store_part_$T($S *p, $T v, i64x1 low, i64x1 high) {
  __builtin_ia32_storeups512_mask((float *)p, (f32x16)v, bitmask_u32x1(low, high));
}
//: store_part f64x8/avx512
static inline void store_part_$T($S *p, $T v, i64x1 low, i64x1 high) {
  __builtin_ia32_storeupd512_mask(p, v, bitmask_u32x1(low, high));
}
//: store_part ([fi]32x8|f64x4)/avx
/* A masked store is slow on AMD, so a known count is stored in pieces. */
static inline void store_part_$T($S *p, $T v, i64x1 low, i64x1 high) {
  if (low == 0 && high == $N) store_$T(p, v);
  else if (__builtin_constant_p(low) && __builtin_constant_p(high) && low == 0 && high > 0)
    __builtin_memcpy(p, &v, high * sizeof *p);
  else __builtin_ia32_maskstoreps256((f32x8 *)p, (i32x8)mask_$M(low, high), (f32x8)v);
}
//: store_part
static inline void store_part_$T($S *p, $T v, i64x1 low, i64x1 high) {
  if (low == 0 && high == $N) store_$T(p, v);
  else if (__builtin_constant_p(low) && __builtin_constant_p(high) && low == 0 && high > 0)
    __builtin_memcpy(p, &v, high * sizeof *p);
  else for (i64x1 lane = low; lane < high; lane++) p[lane] = v[lane];
}

//: add_product ((f32x16|f64x8)/avx512|(f32x8|f64x4)/avx)
/* Assembly keeps each sum in its register; given the choice, compilers shuffle and spill them. */
#define add_product_$T(c, a, b) __asm__ volatile("vfmadd231p$letter %2, %1, %0" : "+v"(c) : "v"(a), "v"(b))
//: add_product (f32x4|f64x2)/neon
#define add_product_$T(c, a, b) \
  __asm__ volatile("fmla %0.$N$letter, %1.$N$letter, %2.$N$letter" : "+w"(c) : "w"(a), "w"(b))
//: add_product
#define add_product_$T(c, a, b) ((c) += (a) * (b))
//: fma .*/cuda
static inline $T fma_$T($T a, $T b, $T c) { return fmaf(a, b, c); }
//: fma f32x8/avx
static inline $T fma_$T($T a, $T b, $T c) { return __builtin_ia32_vfmaddps256(a, b, c); }
//: fma
static inline $T fma_$T($T a, $T b, $T c) { add_product_$T(c, a, b); return c; }

//: vpmaddwd
#define vpmaddwd_$T(c, a, b) do { $T pairs; \
  __asm__ volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(c), "=&v"(pairs) : "v"(a), "v"(b)); \
} while (0)
//: vpdpbusd,vpdpwssd .*/avx2
#define ${name}_$T(c, a, b) __asm__ volatile("%{vex%} $name %2, %1, %0" : "+x"(c) : "x"(a), "x"(b))
//: vpdpbusd,vpdpwssd,vdpbf16ps
#define ${name}_$T(c, a, b) __asm__ volatile("$name %2, %1, %0" : "+v"(c) : "v"(a), "v"(b))
//: sdot,udot
#define ${name}_$T(c, a, b) __asm__ volatile("$name %0.4s, %1.16b, %2.16b" : "+w"(c) : "w"(a), "w"(b))

//: greater ((f32x16|f64x8)/avx512|(f32x8|f64x4)/avx)
static inline $T greater_$T($T a, $T b) { __asm__("vmaxp$letter %2, %1, %0" : "=v"(a) : "v"(a), "v"(b)); return a; }
//: lesser ((f32x16|f64x8)/avx512|(f32x8|f64x4)/avx)
static inline $T lesser_$T($T a, $T b) { __asm__("vminp$letter %2, %1, %0" : "=v"(a) : "v"(a), "v"(b)); return a; }
//: greater
/* The second if either is NaN. */
static inline $T greater_$T($T a, $T b) { return select_$T(a > b, a, b); }
//: lesser
/* The second if either is NaN. */
static inline $T lesser_$T($T a, $T b) { return select_$T(a < b, a, b); }
//: or_nan .*x1/
static inline $T or_nan_$T($T x, $T test) { return test != test ? test : x; }
//: or_nan
static inline $T or_nan_$T($T x, $T test) { return ($T)(($M)x | (test != test)); }
//: maximum f
static inline $T maximum_$T($T a, $T b) { return or_nan_$T(greater_$T(b, a), b); }
//: minimum f
static inline $T minimum_$T($T a, $T b) { return or_nan_$T(lesser_$T(b, a), b); }
//: maximum (i32x16/avx512|i32x8/avx)
static inline $T maximum_$T($T a, $T b) { __asm__("vpmaxsd %2, %1, %0" : "=v"(a) : "v"(a), "v"(b)); return a; }
//: minimum (i32x16/avx512|i32x8/avx)
static inline $T minimum_$T($T a, $T b) { __asm__("vpminsd %2, %1, %0" : "=v"(a) : "v"(a), "v"(b)); return a; }
//: maximum
static inline $T maximum_$T($T a, $T b) { return select_$T(a < b, b, a); }
//: minimum
static inline $T minimum_$T($T a, $T b) { return select_$T(a > b, b, a); }
//: abs f
static inline $T abs_$T($T x) { return from_bits_$T(bits_$T(x) & ~bits_$T(splat_$T(-0.0))); }
//: abs .*/cuda
static inline $T abs_$T($T x) { return x < 0 ? ($T)(0u - x) : x; }
//: abs
static inline $T abs_$T($T x) { return select_$T(x < 0, -x, x); }

//: sum_lanes
static inline $S sum_lanes_$T($T v) {
#if defined(__clang__) || __GNUC__ >= 8
#pragma GCC unroll 8
#endif
  for (int half = $N / 2; half; half /= 2) v += swap_$T(v, half);
  return v[0];
}
//: max_lanes
static inline $S max_lanes_$T($T v) {
#if defined(__clang__) || __GNUC__ >= 8
#pragma GCC unroll 8
#endif
  for (int half = $N / 2; half; half /= 2) v = maximum_$T(v, swap_$T(v, half));
  return v[0];
}
//: min_lanes
static inline $S min_lanes_$T($T v) {
#if defined(__clang__) || __GNUC__ >= 8
#pragma GCC unroll 8
#endif
  for (int half = $N / 2; half; half /= 2) v = minimum_$T(v, swap_$T(v, half));
  return v[0];
}
//: swap
/* Lane n takes lane n ^ by. */
static inline $T swap_$T($T v, int by) {
#ifdef __clang__
  $T moved;
  for (int lane = 0; lane < $N; lane++) moved[lane] = v[lane ^ by];
  return moved;
#else
  return __builtin_shuffle(v, ($M){$iota} ^ by);
#endif
}

//: bits
static inline $M bits_$T($T x) { union { $T value; $M bits; } u = {x}; return u.bits; }
//: from_bits
static inline $T from_bits_$T($M x) { union { $M bits; $T value; } u = {x}; return u.value; }
//: convert
/* A vector of another element type as this type, lane by lane. */
#if defined(__clang__) || __GNUC__ >= 9
#define convert_$T(v) __builtin_convertvector(v, $T)
#else
#define convert_$T(v) __extension__ ({ __auto_type from = (v); $T to = {0}; \
  for (int lane = 0; lane < $N; lane++) to[lane] = from[lane]; \
  to; })
#endif
//: to_i32 .*x1/
static inline i32x1 to_i32_$T($T x) { return (i32x1)x; }
//: to_i32
static inline i32x$N to_i32_$T($T x) { return convert_i32x$N(x); }
//: to_u16,to_i16 i32x16/avx512
static inline $R ${name}_$T($T x) { $R low; __asm__("vpmovdw %1, %0" : "=v"(low) : "v"(x)); return low; }
//: to_u8,to_i8 i32x16/avx512
static inline $R ${name}_$T($T x) { $R low; __asm__("vpmovdb %1, %0" : "=v"(low) : "v"(x)); return low; }
//: to_u8,to_i8 .*x1/
static inline $R ${name}_$T($T x) { return ($R)x; }
//: to_u8,to_i8
/* GCC narrows vectors well only by halves. */
static inline $R ${name}_$T($T x) { return convert_$R(to_i16_$T(x)); }
//: to_u16 .*x1/
static inline f16x1 to_u16_$T($T x) { return (f16x1)x; }
//: to_u16
static inline f16x$N to_u16_$T($T x) { return convert_f16x$N(x); }
//: to_i16 .*x1/
static inline i16x1 to_i16_$T($T x) { return (i16x1)x; }
//: to_i16 [iu]8(x16/avx|x32/avx512)
static inline i16x$N to_i16_$T($T v) { i16x$N wide; __asm__("vpmov${extension}bw %1, %0" : "=v"(wide) : "vm"(v)); return wide; }
//: to_i16
static inline i16x$N to_i16_$T($T x) { return convert_i16x$N(x); }
//: widen .*x1/
static inline i32x1 widen_$T($T v) { return v; }
//: widen ([iu]8|i16|bf16|f16)(x8/avx|x16/avx512)
static inline i32x$N widen_$T($T v) {
#ifdef __clang__
  return convert_i32x$N(v);
#else
  i32x$N wide;
  __asm__("vpmov$extension${letter}d %1, %0" : "=v"(wide) : "vm"(v));
  return wide;
#endif
}
//: widen [iu]8
static inline i32x$N widen_$T($T v) { return convert_i32x$N(to_i16_$T(v)); }
//: widen
static inline i32x$N widen_$T($T v) { return convert_i32x$N(v); }

//: round_within
/* To nearest even, between limits under 2^22; NaN gives 0. */
static inline i32x$N round_within_$T($T x, $S low, $S high) {
  x = lesser_$T(greater_$T(select_$T(x == x, x, splat_$T(0)), splat_$T(low)), splat_$T(high));
  return bits_$T(x + 0x1.8p23f) - 0x4b400000;
}
//: round_to_i32 f32
/* To nearest even, saturating; NaN gives 0. From 2^23 on, every float is whole. */
static inline i32x$N round_to_i32_$T($T x) {
  $T shift = select_$T(x < 0, splat_$T(-0x1p23f), splat_$T(0x1p23f));
  $T whole = select_$T(abs_$T(x) < 0x1p23f, (x + shift) - shift, x);
  i32x$N result = to_i32_$T(select_$T(abs_$T(x) < 0x1p31f, whole, splat_$T(0)));
  result = select_i32x$N(x >= 0x1p31f, splat_i32x$N(2147483647), result);
  return select_i32x$N(x <= -0x1p31f, splat_i32x$N(-2147483647 - 1), result);
}
//: round_to_i32
static inline i32x$N round_to_i32_$T($T x) {
  x = select_$T(x == x, x, splat_$T(0));
  x = minimum_$T(maximum_$T(x, splat_$T(-0x1p31)), splat_$T(0x1p31 - 1));
  return to_i32_$T((x + 0x1.8p52) - 0x1.8p52);
}
//: round_to_odd .*x1/
static inline f32x1 round_to_odd_$T($T x) {
  f32x1 near = (f32x1)x;
  if (near == x || x != x) return near;
  return from_bits_f32x1((bits_f32x1(near) - (abs_$T(near) > abs_$T(x))) | 1);
}
//: round_to_odd
static inline f32x$N round_to_odd_$T($T v) {
  f32x$N result = {0};
  for (int lane = 0; lane < $N; lane++) result[lane] = round_to_odd_$S(v[lane]);
  return result;
}
//: from_bf16 .*/cuda
static inline $T from_bf16_$T(bf16x1 x) { return from_bits_$T((i32x1)((unsigned)x << 16)); }
//: to_bf16 .*/cuda
static inline bf16x1 to_bf16_$T($T x) { bf16x1 y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
//: from_f16 .*/cuda
static inline $T from_f16_$T(f16x1 x) { $T y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
//: to_f16 .*/cuda
static inline f16x1 to_f16_$T($T x) { f16x1 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
//: from_bf16
static inline $T from_bf16_$T(bf16x$N x) { return from_bits_$T(widen_bf16x$N(x) * 65536); }
//: to_bf16
static inline bf16x$N to_bf16_$T($T x) {
  $M bits = bits_$T(x);
  $M rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  return to_u16_$M(select_$M(x == x, rounded, splat_$M(0x7fc0)));
}
//: from_f16 (f32x8/avx|f32x16/avx512)
static inline $T from_f16_$T(f16x$N x) { $T wide; __asm__("vcvtph2ps %1, %0" : "=v"(wide) : "v"(x)); return wide; }
//: to_f16 (f32x8/avx|f32x16/avx512)
static inline f16x$N to_f16_$T($T x) { f16x$N half; __asm__("vcvtps2ph $$0, %1, %0" : "=v"(half) : "v"(x)); return half; }
//: from_f16
/* Moved into place, the bits are the value times 2^-112, subnormals included. */
static inline $T from_f16_$T(f16x$N x) {
  $M bits = widen_f16x$N(x), size = (bits & 0x7fff) * 8192;
  $M finite = bits_$T(from_bits_$T(size) * 0x1p112f);
  return from_bits_$T(select_$M(size >= 0x0f800000, size | 0x7f800000, finite) | (bits & 0x8000) * 65536);
}
//: to_f16
/* Adding 2^13 times the leading power of two lets the hardware round off 13 bits. */
static inline f16x$N to_f16_$T($T x) {
  $T size = minimum_$T(abs_$T(x), splat_$T(65536));
  $M power = maximum_$M(bits_$T(size) & 0x7f800000, splat_$M(0x38800000));
  $M carrier = power + (13 << 23);
  $M steps = bits_$T(size + from_bits_$T(carrier)) - carrier;
  $M bits = ((power - 0x38800000) >> 13) + steps;
  return to_u16_$M(select_$M(x == x, bits | ((bits_$T(x) >> 16) & 0x8000), splat_$M(0x7e00)));
}

//: precise_exp,precise_log,precise_tanh .*x1/
static inline $T ${name}_$T($T x) { return __builtin_$base((f64x1)x); }
//: precise_sigmoid .*x1/
static inline $T precise_sigmoid_$T($T x) { return 1 / (1 + __builtin_exp(-(f64x1)x)); }
//: precise_gelu .*x1/
static inline $T precise_gelu_$T($T x) {
  return x < -40 ? 0 : 0.5 * x * __builtin_erfc(x * -0.70710678118654752);
}
//: sqrt f32x1/
static inline $T sqrt_$T($T x) { return __builtin_sqrtf(x); }
//: sqrt f64x1/
static inline $T sqrt_$T($T x) { return __builtin_sqrt(x); }
//: sqrt f32x8/avx
static inline $T sqrt_$T($T x) { return __builtin_ia32_sqrtps256(x); }
//: sqrt ((f32x16|f64x8)/avx512|(f32x8|f64x4)/avx)
static inline $T sqrt_$T($T x) { __asm__("vsqrtp$letter %1, %0" : "=v"(x) : "v"(x)); return x; }
//: log .*x1/
static inline $T log_$T($T x) { return __builtin_logf(x); }
//: sqrt,log,precise_exp,precise_log,precise_tanh,precise_sigmoid,precise_gelu
static $T ${name}_$T($T v) {
  for (int lane = 0; lane < $N; lane++) v[lane] = ${name}_$S(v[lane]);
  return v;
}

//: exp
/* 2^n * exp(r) with r from 0 to ln(2), so that the bits of 2^n give 0 and infinity by themselves.
   Results under 2^-126 are 0, since subnormals are slow. */
static inline $T exp_$T($T x) {
  x = lesser_$T(splat_$T(89), greater_$T(splat_$T(-88), x));
  $T shifted = fma_$T(x, splat_$T(1.44269504f), splat_$T(-0.49999997f)) + (0x1.8p23f + 127);
  $T n = shifted - (0x1.8p23f + 127);
  $T r = fma_$T(n, splat_$T(-0x1.7f7d1cp-20f), fma_$T(n, splat_$T(-0x1.62e4p-1f), x));
  $T p = fma_$T(r, splat_$T(0.0116694337f), splat_$T(0.0390625484f));
  p = fma_$T(p, r, splat_$T(0.167554945f));
  p = fma_$T(p, r, splat_$T(0.499870837f));
  p = fma_$T(p, r, splat_$T(1.00000596f));
  return fma_$T(p, r, splat_$T(1)) * power_of_two_$T(shifted);
}
//: power_of_two
/* The number whose exponent field is the low bits of x. */
static inline $T power_of_two_$T($T x) { return from_bits_$T(($M)((u32x$N)bits_$T(x) << 23)); }
//: sigmoid
static $T sigmoid_$T($T x) {
  $T e = exp_$T(-abs_$T(x));
  return select_$T(x < 0, e, splat_$T(1)) / (1 + e);
}
//: tanh
/* -m / (m + 2) with m = exp(-2|x|) - 1, from a series for exp(r) - 1 that does not cancel. */
static $T tanh_$T($T x) {
  $T y = -2 * lesser_$T(splat_$T(10), abs_$T(x));
  $T shifted = fma_$T(y, splat_$T(1.44269504f), splat_$T(0x1.8p23f + 127));
  $T n = shifted - (0x1.8p23f + 127), scale = power_of_two_$T(shifted);
  $T r = fma_$T(n, splat_$T(-0x1.7f7d1cp-20f), fma_$T(n, splat_$T(-0x1.62e4p-1f), y));
  $T p = fma_$T(r, splat_$T(1.0f / 5040), splat_$T(1.0f / 720));
  p = fma_$T(p, r, splat_$T(1.0f / 120));
  p = fma_$T(p, r, splat_$T(1.0f / 24));
  p = fma_$T(p, r, splat_$T(1.0f / 6));
  p = fma_$T(p, r, splat_$T(0.5f));
  $T m = fma_$T(fma_$T(p * r, r, r), scale, scale - 1);
  $T size = -m / (m + 2);
  return select_$T(x < 0, -size, size);
}
//: gelu
/* max(x, 0) - a * Phi(-a) with a = |x|. log2(Phi(-a)) is a polynomial fitted on [0, 6]; past that
   the product is under 2^-27. */
static $T gelu_$T($T x) {
  $T a = lesser_$T(splat_$T(6), abs_$T(x));
  $T p = fma_$T(a, splat_$T(1.77813072e-05f), splat_$T(-0.000647913723f));
  p = fma_$T(p, a, splat_$T(0.0077243722f));
  p = fma_$T(p, a, splat_$T(-0.0529270358f));
  p = fma_$T(p, a, splat_$T(-0.459082633f));
  p = fma_$T(p, a, splat_$T(-1.15111685f));
  p = fma_$T(p, a, splat_$T(-1));
  $T shifted = p + (0x1.8p23f + 127), f = p - (shifted - (0x1.8p23f + 127));
  $T q = fma_$T(f, splat_$T(0.00132647273f), splat_$T(0.00967151299f));
  q = fma_$T(q, f, splat_$T(0.0555073358f));
  q = fma_$T(q, f, splat_$T(0.240222424f));
  q = fma_$T(q, f, splat_$T(0.693147004f));
  $T scale = select_$T(a == 6, splat_$T(0), -a * power_of_two_$T(shifted));
  return fma_$T(fma_$T(q, f, splat_$T(1)), scale, greater_$T(splat_$T(0), x));
}
