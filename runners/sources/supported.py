"""An export's `NAME_supported()`: whether a processor has the instructions of its build.

It goes by the compiler's own macros, so the flags of an intrinsic, or a user's `-march`, count too.
"""

from collections.abc import Mapping

_X86_BITS = {
    "basic[2]": {
        "SSE3": 0,
        "SSSE3": 9,
        "FMA": 12,
        "SSE4_1": 19,
        "SSE4_2": 20,
        "MOVBE": 22,
        "POPCNT": 23,
        "AVX": 28,
        "F16C": 29,
    },
    "leaf7[1]": {
        "BMI": 3,
        "AVX2": 5,
        "BMI2": 8,
        "AVX512F": 16,
        "AVX512DQ": 17,
        "AVX512IFMA": 21,
        "AVX512CD": 28,
        "AVX512BW": 30,
        "AVX512VL": 31,
    },
    "leaf7[2]": {
        "AVX512VBMI": 1,
        "AVX512VBMI2": 6,
        "GFNI": 8,
        "AVX512VNNI": 11,
        "AVX512BITALG": 12,
        "AVX512VPOPCNTDQ": 14,
    },
    "leaf7[3]": {"AMX_BF16": 22, "AVX512FP16": 23, "AMX_TILE": 24, "AMX_INT8": 25},
    "leaf7_1[0]": {"AVXVNNI": 4, "AVX512BF16": 5, "AVXIFMA": 23},
    "leaf7_1[3]": {"AVXVNNIINT8": 4, "AVXNECONVERT": 5, "AVXVNNIINT16": 10},
    "extended[2]": {"LZCNT": 5, "SSE4A": 6, "XOP": 11, "FMA4": 16},
}
"""For each word that CPUID gives, the features' bits."""

_ARM_BITS = {
    "hwcap": {
        "CRC32": 7,
        "ATOMICS": 8,
        "FP16_VECTOR_ARITHMETIC": 10,
        "QRDMX": 12,
        "DOTPROD": 20,
        "SVE": 22,
        "FP16_FML": 23,
    },
    "hwcap2": {"SVE2": 1, "MATMUL_INT8": 13, "BF16_VECTOR_ARITHMETIC": 14},
}
"""The same for the words that Linux gives."""

_FUNCTION = """\
// True if this build leaves the feature off, or the processor has its bit.
#define TUNER_TEXT(macro) #macro
#define TUNER_HAS(macro, word, bit) (TUNER_TEXT(macro)[0] != '1' || ((word) >> (bit) & 1))

#if defined(__x86_64__)
#define TUNER_CPUID(leaf, subleaf, r) \\
  __asm__ volatile("cpuid" : "=a"(r[0]), "=b"(r[1]), "=c"(r[2]), "=d"(r[3]) \\
                   : "a"(leaf), "c"(subleaf))

// Whatever the file's flags are, this function has only instructions that every x86-64 has.
__attribute__((noinline, target("arch=x86-64,no-sse3,no-bmi,no-bmi2")))
int {name}_supported(void) {{
  unsigned highest[4], basic[4], extended[4], leaf7[4] = {{0}}, leaf7_1[4] = {{0}}, saved = 0;
  TUNER_CPUID(0, 0, highest);
  TUNER_CPUID(1, 0, basic);
  TUNER_CPUID(0x80000001, 0, extended);
  if (highest[0] >= 7) TUNER_CPUID(7, 0, leaf7);
  if (leaf7[0] >= 1) TUNER_CPUID(7, 1, leaf7_1);
  // The operating system must save the wide registers too.
  if (basic[2] >> 27 & 1) __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  return TUNER_HAS(__AVX__, (saved & 0x06) == 0x06, 0)
      && TUNER_HAS(__AVX512F__, (saved & 0xe6) == 0xe6, 0)
      && {x86};
}}
#elif defined(__aarch64__) && defined(__linux__)
unsigned long getauxval(unsigned long);

int {name}_supported(void) {{
  const unsigned long hwcap = getauxval(16), hwcap2 = getauxval(26);  // AT_HWCAP and AT_HWCAP2
  return TUNER_HAS(__ARM_NEON, hwcap, 1)
      && {arm};
}}
#else
int {name}_supported(void) {{ return 1; }}
#endif
"""


def supported_function(name: str) -> str:
    """The C that defines `{name}_supported`."""
    x86, arm = _tests("__{}__", _X86_BITS), _tests("__ARM_FEATURE_{}", _ARM_BITS)
    return _FUNCTION.format(name=name, x86=x86, arm=arm)


def _tests(macro: str, words: Mapping[str, Mapping[str, int]]) -> str:
    return "\n      && ".join(
        f"TUNER_HAS({macro.format(feature)}, {word}, {bit})"
        for word, bits in words.items()
        for feature, bit in bits.items()
    )
