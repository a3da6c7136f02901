/* The fast path of a call from Python, for plain NumPy arrays that can be used as they are.
   Anything else is left to host_kernel.py, which copies what it must and words the errors.
   It is built after team.c, as one file.

   Many users have no Python.h, so this declares the part of Python's stable ABI that it calls.
   Objects are opaque: an array is read through the buffer protocol and its `dtype` attribute. */

typedef struct PyObject PyObject;
typedef struct { /* In the stable ABI, with all of its members, since Python 3.11. */
  void *buf;
  PyObject *obj;
  ssize_t len, itemsize;
  int readonly, ndim;
  char *format;
  ssize_t *shape, *strides, *suboffsets;
  void *internal;
} Py_buffer;
typedef struct { const char *name; void *function; int flags; const char *doc; } PyMethodDef;
enum { Py_EQ = 2, PyBUF_ND = 0x8, METH_FASTCALL = 0x80 };

int PyObject_GetBuffer(PyObject *, Py_buffer *, int);
int PyObject_RichCompareBool(PyObject *, PyObject *, int);
ssize_t PyTuple_Size(PyObject *);
PyObject *PyObject_Type(PyObject *), *PyObject_GetAttr(PyObject *, PyObject *);
PyObject *PyTuple_GetItem(PyObject *, ssize_t), *PyBool_FromLong(long);
PyObject *PyCFunction_NewEx(PyMethodDef *, PyObject *, PyObject *);
void *PyLong_AsVoidPtr(PyObject *), *PyEval_SaveThread(void), PyEval_RestoreThread(void *);
void PyBuffer_Release(Py_buffer *), Py_DecRef(PyObject *), PyErr_Clear(void);

/* library.py fills these in, and says what their members are. */
typedef struct { PyObject *dtype; long position, bytes, alignment, rank, *shape; } Parameter;
typedef struct {
  PyObject *array_type, *tuple_type, *dtype_name;
  Function *prepare, *run;
  double *quickest;
  long *forked, threads, inputs, outputs, is_brief;
  Parameter *parameters;
  void **arguments;
  long busy;
} Plan;

static int has_type(PyObject *object, PyObject *wanted) {
  PyObject *type = PyObject_Type(object);
  Py_DecRef(type);
  return type == wanted;
}

/* The address of an array's elements, or null if the kernel cannot use them as they are. */
static char *data_of(const Plan *plan, const Parameter *wanted, PyObject *array, int written) {
  if (!has_type(array, plan->array_type)) return 0;
  /* Equal types need not be one object: an array that was pickled has its own. */
  PyObject *dtype = PyObject_GetAttr(array, plan->dtype_name);
  int fits = dtype == wanted->dtype || PyObject_RichCompareBool(dtype, wanted->dtype, Py_EQ) == 1;
  Py_DecRef(dtype);
  /* Only a contiguous array grants this request. It asks for no format, since bf16 has none. */
  Py_buffer view;
  if (!fits || PyObject_GetBuffer(array, &view, PyBUF_ND)) {
    PyErr_Clear();
    return 0;
  }
  char *data = view.buf;
  fits = view.ndim == wanted->rank && !(written && view.readonly);
  for (int d = 0; fits && d < view.ndim; d++) fits = view.shape[d] == wanted->shape[d];
  PyBuffer_Release(&view); /* The caller holds the array until the call ends. */
  return fits && ((long)data & (wanted->alignment - 1)) == 0 ? data : 0;
}

/* Puts the arrays' addresses in the plan. Gives 0 if one is unfit, or an output overlaps another. */
static int take_arguments(Plan *plan, PyObject *inputs, PyObject *out) {
  int several = plan->outputs > 1;
  if (PyTuple_Size(inputs) != plan->inputs) return 0;
  if (several && !(has_type(out, plan->tuple_type) && PyTuple_Size(out) == plan->outputs)) return 0;
  for (long n = 0; n < plan->inputs + plan->outputs; n++) {
    const Parameter *wanted = &plan->parameters[n];
    int written = n >= plan->inputs;
    PyObject *given = !written ? PyTuple_GetItem(inputs, n)
                    : several  ? PyTuple_GetItem(out, n - plan->inputs) : out;
    char *data = plan->arguments[wanted->position] = data_of(plan, wanted, given, written);
    if (!data) return 0;
    for (long earlier = 0; written && earlier < n; earlier++) {
      const Parameter *other = &plan->parameters[earlier];
      char *start = plan->arguments[other->position];
      if (data < start + other->bytes && start < data + wanted->bytes) return 0;
    }
  }
  return 1;
}

/* call(inputs, out) says whether it ran the kernel. The plan's scratch serves one call at a time. */
static PyObject *call(PyObject *self, PyObject **args, ssize_t count) {
  Plan *plan = PyLong_AsVoidPtr(PyTuple_GetItem(self, 0));
  if (count != 2 || __atomic_exchange_n(&plan->busy, 1, __ATOMIC_ACQUIRE)) return PyBool_FromLong(0);
  int taken = take_arguments(plan, args[0], args[1]);
  if (taken) {
    int threads = *plan->forked ? 1 : plan->threads;
    void *interpreter = plan->is_brief ? 0 : PyEval_SaveThread();
    if (plan->prepare) tuner_call(plan->prepare, plan->arguments, threads, &plan->quickest[0]);
    tuner_call(plan->run, plan->arguments, threads, &plan->quickest[1]);
    if (interpreter) PyEval_RestoreThread(interpreter);
  }
  __atomic_store_n(&plan->busy, 0, __ATOMIC_RELEASE);
  return PyBool_FromLong(taken);
}

/* Makes `call` a Python function. `self` is a tuple of a plan's address and its owner. */
PyObject *tuner_fast_call(PyObject *self) {
  static PyMethodDef method = {"call", call, METH_FASTCALL, 0};
  return PyCFunction_NewEx(&method, self, 0);
}
