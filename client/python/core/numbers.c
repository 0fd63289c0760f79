/* Numbers, and nested lists of them as tensors. */
#include "client/python/core/core.h"

td_py_number td_py_number_kind(PyObject *value)
{
    if (PyLong_Check(value))
        return PyBool_Check(value) ? TD_PY_BOOLEAN : TD_PY_INTEGER;
    if (PyFloat_Check(value) || PyObject_TypeCheck(value, (PyTypeObject *)td_py.numpy_floating))
        return TD_PY_REAL;
    if (PyObject_TypeCheck(value, (PyTypeObject *)td_py.numpy_integer))
        return TD_PY_INTEGER;
    bool is_boolean = PyObject_TypeCheck(value, (PyTypeObject *)td_py.numpy_bool);
    return is_boolean ? TD_PY_BOOLEAN : TD_PY_NO_NUMBER;
}

bool td_py_integer(PyObject *number, int64_t *integer)
{
    TD_PY_AUTO *exact = PyNumber_Long(number);
    if (!exact)
        return false;
    int overflow = 0;
    *integer = PyLong_AsLongLongAndOverflow(exact, &overflow);
    if (overflow)
        td_py_fail(TENSORD_INVALID, "%S does not fit in int64", number);
    return !overflow;
}

/* Of a list or a tuple, and otherwise -1. Neither this nor the next runs Python code. */
static Py_ssize_t length_of(PyObject *value)
{
    return PyList_Check(value)    ? PyList_Size(value)
           : PyTuple_Check(value) ? PyTuple_Size(value)
                                  : -1;
}

static PyObject *item_of(PyObject *items, Py_ssize_t index)
{
    return PyList_Check(items) ? PyList_GetItem(items, index) : PyTuple_GetItem(items, index);
}

/* The widest kind among the numbers, if the value has this shape. */
static td_py_number survey(PyObject *value, const int64_t *shape, size_t rank)
{
    if (rank == 0)
        return td_py_number_kind(value);
    if (length_of(value) != shape[0])
        return TD_PY_NO_NUMBER;
    td_py_number widest = TD_PY_BOOLEAN;
    for (Py_ssize_t i = 0; i < shape[0] && widest != TD_PY_NO_NUMBER; i++) {
        td_py_number kind = survey(item_of(value, i), shape + 1, rank - 1);
        widest = kind > widest ? kind : widest;
    }
    return widest;
}

static size_t size_of(td_py_number kind)
{
    return kind == TD_PY_BOOLEAN ? 1 : 8;
}

static bool write_number(PyObject *number, td_py_number kind, char **next)
{
    union {
        bool boolean;
        int64_t integer;
        double real;
    } value = {0};
    if (kind == TD_PY_BOOLEAN)
        value.boolean = PyObject_IsTrue(number) > 0;
    else if (kind == TD_PY_INTEGER)
        td_py_integer(number, &value.integer);
    else
        value.real = PyFloat_AsDouble(number);
    *next = mempcpy(*next, &value, size_of(kind));
    return !PyErr_Occurred();
}

/* A subclass's __int__() or __float__() may change the lists, so each access is checked. */
static bool write_all(PyObject *value, const int64_t *shape, size_t rank, td_py_number kind,
                      char **next)
{
    if (rank == 0)
        return write_number(value, kind, next);
    for (Py_ssize_t i = 0; i < shape[0]; i++) {
        TD_PY_AUTO *item = Py_XNewRef(item_of(value, i));
        if (!item || !write_all(item, shape + 1, rank - 1, kind, next))
            return false;
    }
    return true;
}

bool td_py_numbers_pack(PyObject *value, td_py_tensor *tensor)
{
    static const tensord_dtype dtypes[] = {TENSORD_BOOL, TENSORD_INT64, TENSORD_FLOAT64};
    tensor->owner = NULL;
    tensor->rank = 0;
    for (PyObject *first = value; length_of(first) >= 0; first = item_of(first, 0)) {
        if (tensor->rank == TD_PY_MAX_RANK)
            return true;
        tensor->shape[tensor->rank++] = length_of(first);
        if (length_of(first) == 0)
            break;
    }
    td_py_number kind = survey(value, tensor->shape, tensor->rank);
    if (kind == TD_PY_NO_NUMBER)
        return true;
    Py_ssize_t bytes = (Py_ssize_t)size_of(kind);
    for (size_t i = 0; i < tensor->rank; i++)
        bytes *= tensor->shape[i]; /* survey() has visited each number, so this cannot overflow */
    TD_PY_AUTO *owner = PyByteArray_FromStringAndSize(NULL, bytes);
    if (!owner)
        return false;
    char *next = tensor->data = PyByteArray_AsString(owner);
    if (!write_all(value, tensor->shape, tensor->rank, kind, &next))
        return false;
    tensor->dtype = bytes ? dtypes[kind] : TENSORD_FLOAT64;
    tensor->owner = Py_NewRef(owner);
    return true;
}

PyObject *td_py_from_numbers(PyObject *module, PyObject *value)
{
    td_py_tensor numbers;
    if (!td_py_numbers_pack(value, &numbers))
        return NULL;
    TD_PY_AUTO *owner = numbers.owner;
    if (!owner)
        return Py_NewRef(Py_None);
    tensord_tensor tensor = {numbers.dtype, numbers.rank, numbers.shape, numbers.data};
    return td_py_array_new(&tensor, owner);
}
