/* NumPy arrays, through the C side of NumPy's array interface, `__array_struct__`. It needs no
 * header of NumPy's, and the buffer protocol is not in Python 3.10's limited API. */
#include "client/python/core/core.h"

/* NumPy's PyArrayInterface. */
typedef struct array_interface {
    int two;
    int rank;
    char kind;
    int item_size;
    int flags;
    Py_ssize_t *shape, *strides;
    void *data;
    PyObject *dtype;
} array_interface;

enum {
    ROW_MAJOR = 0x1,
    ALIGNED = 0x100,
    NOT_SWAPPED = 0x200,
    WRITABLE = 0x400,
    HAS_DTYPE = 0x800,
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "native bytes are sent as they are");

static const struct {
    char kind;
    int item_size;
} layouts[] = {
    [TENSORD_FLOAT32] = {'f', 4},  [TENSORD_FLOAT64] = {'f', 8}, [TENSORD_FLOAT16] = {'f', 2},
    [TENSORD_BFLOAT16] = {'u', 2}, [TENSORD_INT64] = {'i', 8},   [TENSORD_INT32] = {'i', 4},
    [TENSORD_INT16] = {'i', 2},    [TENSORD_INT8] = {'i', 1},    [TENSORD_UINT8] = {'u', 1},
    [TENSORD_BOOL] = {'b', 1},
};

#define DTYPE_END (sizeof layouts / sizeof *layouts)

static tensord_dtype dtype_of(const array_interface *array)
{
    if (!(array->flags & ROW_MAJOR) || !(array->flags & NOT_SWAPPED))
        return TENSORD_NO_DTYPE;
    for (tensord_dtype dtype = TENSORD_FLOAT32; dtype < DTYPE_END; dtype++) {
        if (dtype != TENSORD_BFLOAT16 && layouts[dtype].kind == array->kind &&
            layouts[dtype].item_size == array->item_size)
            return dtype;
    }
    return TENSORD_NO_DTYPE;
}

bool td_py_array_read(PyObject *array, td_py_tensor *tensor)
{
    TD_PY_AUTO *capsule = PyObject_GetAttr(array, td_py.array_struct_name);
    const array_interface *interface = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
    if (!interface)
        return false;
    if ((size_t)interface->rank > sizeof tensor->shape / sizeof *tensor->shape) {
        td_py_fail(TENSORD_LIMIT, "an array has %d dimensions", interface->rank);
        return false;
    }
    tensor->dtype = dtype_of(interface);
    tensor->rank = (size_t)interface->rank;
    for (int i = 0; i < interface->rank; i++)
        tensor->shape[i] = interface->shape[i];
    tensor->data = interface->data;
    tensor->owner = Py_NewRef(array);
    return true;
}

/* Shows NumPy some bytes, and keeps their owner alive as the array's base. */
typedef struct memory {
    PyObject base;
    PyObject *owner;
    array_interface interface;
    Py_ssize_t shape[TD_PY_MAX_RANK];
} memory;

PyObject *td_py_array_new(const tensord_tensor *tensor, PyObject *owner)
{
    if (tensor->rank > TD_PY_MAX_RANK || tensor->dtype >= DTYPE_END || !layouts[tensor->dtype].kind)
        return td_py_raise(TENSORD_UNSUPPORTED, "a result needs a later Python package");
    PyObject *dtype = PyTuple_GetItem(td_py.layouts, tensor->dtype);
    TD_PY_AUTO *object = dtype ? td_py_allocate(td_py.memory_type) : NULL;
    if (!object)
        return NULL;
    memory *self = (memory *)object;
    self->owner = Py_NewRef(owner);
    for (size_t i = 0; i < tensor->rank; i++)
        self->shape[i] = (Py_ssize_t)tensor->shape[i];
    self->interface = (array_interface){
        .two = 2,
        .rank = (int)tensor->rank,
        .kind = layouts[tensor->dtype].kind,
        .item_size = layouts[tensor->dtype].item_size,
        .flags = ROW_MAJOR | ALIGNED | NOT_SWAPPED | WRITABLE | HAS_DTYPE,
        .shape = self->shape,
        .data = tensor->data ? tensor->data : self->shape, /* NumPy takes no NULL for no bytes */
        .dtype = dtype,
    };
    return PyObject_CallFunctionObjArgs(td_py.asarray, object, NULL);
}

static PyObject *get_interface(memory *self, void *unused)
{
    return PyCapsule_New(&self->interface, NULL, NULL);
}

static void memory_dealloc(memory *self)
{
    Py_DECREF(self->owner);
    td_py_free(self);
}

static PyGetSetDef properties[] = {{"__array_struct__", (getter)get_interface}, {NULL}};

static PyType_Slot slots[] = {{Py_tp_dealloc, memory_dealloc}, {Py_tp_getset, properties}, {0}};

PyType_Spec td_py_memory_spec = {
    .name = "tensord._core.Memory",
    .basicsize = sizeof(memory),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = slots,
};
