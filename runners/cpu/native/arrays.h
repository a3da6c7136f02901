/* Reading a NumPy array from C. The headers of Python and NumPy do that quickest. Many users have
   no Python.h, and then it goes through the stable ABI, which costs about 40 ns an array. */

#ifdef TUNER_HAS_HEADERS
#include <Python.h>
#include <numpy/ndarraytypes.h>

static int has_type(PyObject *object, PyObject *type) { return (PyObject *)Py_TYPE(object) == type; }

static PyObject *dtype_of(PyObject *array, PyObject *name) {
  return (PyObject *)PyArray_DESCR((PyArrayObject *)array);
}

/* The elements of a contiguous array of that shape, or else null. */
static char *elements(PyObject *object, long rank, const long *shape, int written) {
  PyArrayObject *array = (PyArrayObject *)object;
  int flags = NPY_ARRAY_C_CONTIGUOUS | (written ? NPY_ARRAY_WRITEABLE : 0);
  int fits = PyArray_NDIM(array) == rank && PyArray_CHKFLAGS(array, flags);
  for (int d = 0; fits && d < rank; d++) fits = PyArray_DIM(array, d) == shape[d];
  return fits ? PyArray_BYTES(array) : 0;
}

#else
#include <sys/types.h>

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

static int has_type(PyObject *object, PyObject *wanted) {
  PyObject *type = PyObject_Type(object);
  Py_DecRef(type);
  return type == wanted;
}

static PyObject *dtype_of(PyObject *array, PyObject *name) {
  PyObject *dtype = PyObject_GetAttr(array, name);
  Py_DecRef(dtype); /* The array holds it. */
  return dtype;
}

static char *elements(PyObject *array, long rank, const long *shape, int written) {
  /* Only a contiguous array grants this request. It asks for no format, since bf16 has none. */
  Py_buffer view;
  if (PyObject_GetBuffer(array, &view, PyBUF_ND)) return 0;
  char *data = view.buf;
  int fits = view.ndim == rank && !(written && view.readonly);
  for (int d = 0; fits && d < rank; d++) fits = view.shape[d] == shape[d];
  PyBuffer_Release(&view); /* The caller holds the array until the call ends. */
  return fits ? data : 0;
}
#endif
