/* A tensord_value as Python's values. */
#include "client/python/core/core.h"

typedef struct source {
    td_py_session *session;
    PyObject *owner; /* of the tensors' bytes; NULL if they are about to be freed */
    const tensord_value *root;
} source;

static PyObject *decode(const source *from, const tensord_value *value);

static PyObject *decode_text(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

static PyObject *dequantize(const tensord_tensor *tensor)
{
    tensord_tensor floats = {TENSORD_FLOAT32, tensor->rank, tensor->shape, .bytes = sizeof(float)};
    for (size_t i = 0; i < tensor->rank; i++)
        floats.bytes *= (uint64_t)tensor->shape[i];
    TD_PY_AUTO *owner = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)floats.bytes);
    if (!owner)
        return NULL;
    floats.data = PyByteArray_AsString(owner);
    if (!td_py.c.dequantize(tensor, floats.data))
        return td_py_raise(TENSORD_FAILED, "a quantized result has no blocks");
    return td_py_array_new(&floats, owner);
}

/* An array over the result's own bytes. The dtypes that NumPy lacks are widened to float32. */
static PyObject *decode_tensor(const source *from, const tensord_tensor *tensor)
{
    if (!from->owner)
        return td_py_raise(TENSORD_FAILED, "a result has a tensor that it should not have");
    if (tensor->dtype == TENSORD_Q8_0 || tensor->dtype == TENSORD_Q4_0)
        return dequantize(tensor);
    PyObject *array = td_py_array_new(tensor, from->owner);
    if (!array || tensor->dtype != TENSORD_BFLOAT16)
        return array;
    TD_PY_AUTO *bits = array;
    return PyObject_CallFunctionObjArgs(td_py.widen_bfloat16, bits, NULL);
}

static PyObject *decode_list(const source *from, const tensord_value *value)
{
    TD_PY_AUTO *list = PyList_New(0);
    for (size_t i = 0; list && i < td_py.c.value_count(value); i++) {
        TD_PY_AUTO *item = decode(from, td_py.c.value_item(value, i));
        if (!item || PyList_Append(list, item) != 0)
            return NULL;
    }
    return Py_XNewRef(list);
}

static PyObject *decode_map(const source *from, const tensord_value *value)
{
    TD_PY_AUTO *map = PyDict_New();
    for (size_t i = 0; map && i < td_py.c.value_count(value); i++) {
        const tensord_value *entry = td_py.c.value_item(value, i);
        TD_PY_AUTO *key = decode_text(td_py.c.value_key(entry));
        TD_PY_AUTO *item = key ? decode(from, entry) : NULL;
        if (!item || PyDict_SetItem(map, key, item) != 0)
            return NULL;
    }
    return Py_XNewRef(map);
}

static PyObject *decode(const source *from, const tensord_value *value)
{
    switch (td_py.c.value_kind(value)) {
    case TENSORD_KIND_NULL:
        break;
    case TENSORD_KIND_BOOLEAN:
        return PyBool_FromLong(td_py.c.value_boolean(value));
    case TENSORD_KIND_INTEGER:
        return PyLong_FromLongLong(td_py.c.value_integer(value));
    case TENSORD_KIND_REAL:
        return PyFloat_FromDouble(td_py.c.value_real(value));
    case TENSORD_KIND_TEXT:
        return decode_text(td_py.c.value_text(value));
    case TENSORD_KIND_TENSOR:
        return decode_tensor(from, td_py.c.value_tensor(value));
    case TENSORD_KIND_REFERENCE:
        return td_py_handle_new(from->session->rref_class, from->session,
                                td_py.c.ref_retain(td_py.c.value_ref(value)));
    case TENSORD_KIND_LIST:
        return decode_list(from, value);
    case TENSORD_KIND_MAP:
        return decode_map(from, value);
    }
    return Py_NewRef(Py_None);
}

/* The arguments are a request or a session, and the address of a value. */
static bool read_source(PyObject *const *args, Py_ssize_t count, source *from)
{
    if (count != 2) {
        PyErr_SetString(PyExc_TypeError, "a decoder takes 2 arguments");
        return false;
    }
    if (PyObject_TypeCheck(args[0], td_py.request_type)) {
        const td_py_request *request = (td_py_request *)args[0];
        *from = (source){request->session, request->owner};
    } else {
        *from = (source){td_py_expect(args[0], td_py.session_type)};
    }
    from->root = from->session ? PyLong_AsVoidPtr(args[1]) : NULL;
    return !PyErr_Occurred();
}

PyObject *td_py_decode(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    source from;
    return read_source(args, count, &from) ? decode(&from, from.root) : NULL;
}

PyObject *td_py_decode_results(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    source from;
    if (!read_source(args, count, &from))
        return NULL;
    if (td_py.c.value_count(from.root) <= 1)
        return decode(&from, td_py.c.value_item(from.root, 0));
    TD_PY_AUTO *list = decode_list(&from, from.root);
    return list ? PyList_AsTuple(list) : NULL;
}
