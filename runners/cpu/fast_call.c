/* The common call of a kernel from Python: plain NumPy arrays that can be used as they are.
   Anything else is handed back to kernel.py, which copies what it must and words the errors.
   This needs no Python headers: it declares the little that it uses of the stable ABI.
   It is built after team.c, as one file. */

typedef long word;
typedef struct { char header[OBJECT_BYTES - sizeof(void *)]; void *type; } Object;

/* The starts of NumPy's PyArray_Descr and PyArrayObject, which are the same in its versions 1 and 2. */
typedef struct { Object object; void *scalar_type; char kind, code, byte_order; } Descriptor;
typedef struct {
  Object object;
  char *data;
  int rank;
  word *shape, *strides;
  void *base;
  Descriptor *dtype;
  int flags;
} Array;
enum { C_CONTIGUOUS = 0x1, WRITEABLE = 0x400, METH_FASTCALL = 0x80 };

/* fast_call.py lays these out as words. Free inputs come first, then outputs. */
typedef struct { word slot; void *scalar_type; word bytes, alignment, rank, shape[16]; } Parameter;
typedef struct {
  word busy;
  void *array_type, *tuple_type;
  Function *prepare, *run;
  double *quickest; /* Of `prepare`, then of `run`. */
  word threads, *forked, inputs, outputs;
  Parameter *parameters;
  void **arguments;
} Plan;

char *PyByteArray_AsString(Object *);
word PyTuple_Size(Object *);
Object *PyTuple_GetItem(Object *, word), *PyBool_FromLong(long);
Object *PyCFunction_NewEx(void *, Object *, Object *);
void *PyEval_SaveThread(void), PyEval_RestoreThread(void *);

static int fits(const Plan *plan, const Parameter *wanted, const Array *array, int flags) {
  if (array->object.type != plan->array_type) return 0;
  /* Equal types need not be one object: an array that was pickled has its own. */
  char order = array->dtype->byte_order;
  if (array->dtype->scalar_type != wanted->scalar_type || (order != '=' && order != '|')) return 0;
  if (array->rank != wanted->rank || (array->flags & flags) != flags) return 0;
  for (int d = 0; d < array->rank; d++)
    if (array->shape[d] != wanted->shape[d]) return 0;
  return ((word)array->data & (wanted->alignment - 1)) == 0;
}

static int take_arguments(Plan *plan, Object *inputs, Object *out) {
  int several = out->type == plan->tuple_type;
  if (PyTuple_Size(inputs) != plan->inputs) return 0;
  if ((several ? PyTuple_Size(out) : 1) != plan->outputs || several != (plan->outputs > 1)) return 0;
  for (word n = 0; n < plan->inputs + plan->outputs; n++) {
    const Parameter *wanted = &plan->parameters[n];
    int written = n >= plan->inputs;
    Object *given = !written ? PyTuple_GetItem(inputs, n)
                  : several  ? PyTuple_GetItem(out, n - plan->inputs) : out;
    if (!fits(plan, wanted, (Array *)given, C_CONTIGUOUS | (written ? WRITEABLE : 0))) return 0;
    char *data = plan->arguments[wanted->slot] = ((Array *)given)->data;
    for (word earlier = 0; written && earlier < n; earlier++) {
      const Parameter *other = &plan->parameters[earlier];
      char *start = plan->arguments[other->slot];
      if (data < start + other->bytes && start < data + wanted->bytes) return 0;
    }
  }
  return 1;
}

/* call(inputs, out) says whether it ran the kernel. The plan's scratch serves one call at a time. */
static Object *call(Object *self, Object **args, word count) {
  Plan *plan = (Plan *)PyByteArray_AsString(self);
  if (count != 2 || __atomic_exchange_n(&plan->busy, 1, __ATOMIC_ACQUIRE)) return PyBool_FromLong(0);
  int taken = take_arguments(plan, args[0], args[1]);
  if (taken) {
    int threads = *plan->forked ? 1 : plan->threads;
    void *interpreter = PyEval_SaveThread();
    if (plan->prepare) tuner_call(plan->prepare, plan->arguments, threads, &plan->quickest[0]);
    tuner_call(plan->run, plan->arguments, threads, &plan->quickest[1]);
    PyEval_RestoreThread(interpreter);
  }
  __atomic_store_n(&plan->busy, 0, __ATOMIC_RELEASE);
  return PyBool_FromLong(taken);
}

Object *tuner_fast_call(Object *plan) {
  static struct { const char *name; void *function; int flags; const char *doc; } method = {
    "call", call, METH_FASTCALL, 0};
  return PyCFunction_NewEx(&method, plan, 0);
}
