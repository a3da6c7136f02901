"""Runs code for x86 instructions that this processor may lack, with those instructions in plain C.

What each does is written from Intel's description of it, and shares nothing with the product.
"""

import re
from dataclasses import replace

from runners.cpu.harness import Harness
from runners.sources.c_source import loadable_source
from search_space.records import Status

_PRELUDE = """
#define MASKED(mask, step) for (int n = 0; n < 16; n++) if ((mask) >> n & 1) step
#define LOAD(p, zero, mask) ({ __typeof__(zero) r = zero; MASKED(mask, r[n] = (p)[n]); r; })
#define STORE(p, v, mask) MASKED(mask, (p)[n] = (v)[n])
#define __builtin_ia32_loadups512_mask LOAD
#define __builtin_ia32_loadupd512_mask LOAD
#define __builtin_ia32_storeups512_mask STORE
#define __builtin_ia32_storeupd512_mask STORE

#define EACH(v) for (unsigned n = 0; n < sizeof(v) / sizeof((v)[0]); n++)
#define PAIRS(c, a, b, Left, Right, value) ({ __auto_type a_ = a; __auto_type b_ = b; \\
  Left *x = (Left *)&a_; Right *y = (Right *)&b_; \\
  for (unsigned n = 0; n < sizeof a_ / sizeof *x; n++) (c)[n * sizeof *x / 4] += value; })
static float from_bf16(unsigned short bits) {
  union { unsigned bits; float value; } both = {(unsigned)bits << 16};
  return both.value;
}
#define vpdpbusd(c, a, b) PAIRS(c, a, b, unsigned char, signed char, x[n] * y[n])
#define vpdpwssd(c, a, b) PAIRS(c, a, b, short, short, x[n] * y[n])
#define vdpbf16ps(c, a, b) \\
  PAIRS(c, a, b, unsigned short, unsigned short, from_bf16(x[n]) * from_bf16(y[n]))
#define vfmadd231ps(c, a, b) ((c) += (a) * (b))
#define vfmadd231pd vfmadd231ps
#define PICK(r, a, b, test) \\
  ({ __auto_type x = a; __auto_type y = b; EACH(r) r[n] = x[n] test y[n] ? x[n] : y[n]; })
#define vmaxps(r, a, b) PICK(r, a, b, >)
#define vminps(r, a, b) PICK(r, a, b, <)
#define vmaxpd vmaxps
#define vminpd vminps
#define vpmaxsd vmaxps
#define vpminsd vminps
#define vsqrtps(r, a) EACH(r) r[n] = __builtin_sqrtf(a[n])
#define vsqrtpd(r, a) EACH(r) r[n] = __builtin_sqrt(a[n])
#define vpmovsxbd(r, a) EACH(r) r[n] = (signed char)a[n]
#define vpmovzxbd(r, a) EACH(r) r[n] = (unsigned char)a[n]
#define vpmovsxwd(r, a) EACH(r) r[n] = (short)a[n]
#define vpmovzxwd(r, a) EACH(r) r[n] = (unsigned short)a[n]
#define vpmovdw(r, a) EACH(r) r[n] = a[n]
#define vpmovdb vpmovdw
#define vpmovsxbw vpmovsxbd
#define vpmovzxbw vpmovzxbd
#define vcvtph2ps(r, a) EACH(r) r[n] = ((_Float16 *)&a)[n]
#define vcvtps2ph(r, a) EACH(r) ((_Float16 *)&r)[n] = a[n]
"""

# These take their operands in the order of their constraints, the result first.
_ASSEMBLY = re.compile(
    r'__asm__(?: volatile)?\("(?:%\{vex%\} )?(\w+) '
    r'(?:\$0, )?(?:%2, )?%1, %0" ((?:[:,] "[^"]+"\(\w+\) ?)+)\)'
)


def assert_right_emulated(parsed, schedule, target):
    """The real source builds, and the emulated one passes the full check."""

    def call(found):
        return f"{found[1]}({', '.join(re.findall(r'[(](.*?)[)]', found[2]))})"

    source = loadable_source(parsed, schedule, target)
    flags = tuple(flag for flag in source.flags if "avx512" not in flag and "vnni" not in flag)
    emulated = replace(source, code=_PRELUDE + _ASSEMBLY.sub(call, source.code), flags=flags)
    assert not re.search('__asm__( volatile)?[(]"(?!"|vshufps)', emulated.code)
    with Harness(parsed) as harness:
        assert harness.build(source).error.result() is None
        outcome = harness.full_check(harness.build(emulated))
    assert outcome.status is Status.OK, outcome
