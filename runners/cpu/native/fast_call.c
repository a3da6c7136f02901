/* The fast path of a call from Python, for plain NumPy arrays that can be used as they are.
   Anything else is left to host_kernel.py, which copies what it must and words the errors.
   It is built after arrays.h and team.c, as one file. */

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

/* The address of an array's elements, or null if the kernel cannot use them as they are. */
static char *data_of(const Plan *plan, const Parameter *wanted, PyObject *array, int written) {
  if (!has_type(array, plan->array_type)) return 0;
  /* Equal types need not be one object: an array that was pickled has its own. */
  PyObject *dtype = dtype_of(array, plan->dtype_name);
  int fits = dtype == wanted->dtype || PyObject_RichCompareBool(dtype, wanted->dtype, Py_EQ) == 1;
  char *data = fits ? elements(array, wanted->rank, wanted->shape, written) : 0;
  if (!data) PyErr_Clear();
  return (long)data & (wanted->alignment - 1) ? 0 : data;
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
  static PyMethodDef method = {"call", (void *)call, METH_FASTCALL, 0};
  return PyCFunction_NewEx(&method, self, 0);
}
