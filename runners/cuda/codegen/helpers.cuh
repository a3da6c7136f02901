/* Moves between global memory, shared memory and registers. A `margin` below zero means padding. */

template <int Bytes> struct __align__(Bytes) Vector { unsigned word[Bytes / 4]; };
template <> struct Vector<2> { unsigned short word[1]; };

__device__ __forceinline__ unsigned *words(const void *registers) { return (unsigned *)registers; }

__device__ __forceinline__ unsigned shared_address(const void *pointer) {
  return (unsigned)__cvta_generic_to_shared(pointer);
}

template <int Bytes> __device__ __forceinline__ void copy_vector(void *to, const void *from) {
  *(Vector<Bytes> *)to = *(const Vector<Bytes> *)from;
}

template <int Bytes>
__device__ __forceinline__ void copy_or_zero(void *to, const void *from, long long margin) {
  Vector<Bytes> vector = {};
  if (margin >= 0) vector = *(const Vector<Bytes> *)from;
  *(Vector<Bytes> *)to = vector;
}

template <int Bytes, typename Margin>
__device__ __forceinline__ void copy_async(void *to, const void *from, Margin margin) {
  const int real = margin >= 0 ? Bytes : 0;
  if (Bytes == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 : : "r"(shared_address(to)), "l"(from), "r"(real) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 : : "r"(shared_address(to)), "l"(from), "n"(Bytes), "r"(real) : "memory");
}

__device__ __forceinline__ void commit_copies() {
  asm volatile("cp.async.commit_group;" : : : "memory");
}

template <int Pending> __device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(Pending) : "memory");
}

__device__ __forceinline__ void load_2_matrices(void *to, const void *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(words(to)[0]), "=r"(words(to)[1]) : "r"(shared_address(row)));
}

__device__ __forceinline__ void load_2_matrices_turned(void *to, const void *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
               : "=r"(words(to)[0]), "=r"(words(to)[1]) : "r"(shared_address(row)));
}

__device__ __forceinline__ void load_4_matrices(void *to, const void *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words(to)[0]), "=r"(words(to)[1]), "=r"(words(to)[2]), "=r"(words(to)[3])
               : "r"(shared_address(row)));
}

__device__ __forceinline__ void load_4_matrices_turned(void *to, const void *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words(to)[0]), "=r"(words(to)[1]), "=r"(words(to)[2]), "=r"(words(to)[3])
               : "r"(shared_address(row)));
}
