/* The extension's state, and what all its types use: allocation, errors and text. */
#include "client/python/core/core.h"

struct td_py_state td_py;

void *td_py_allocate(PyTypeObject *type)
{
    return PyType_GenericAlloc(type, 0);
}

void td_py_free(void *object)
{
    PyTypeObject *type = Py_TYPE((PyObject *)object);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF((PyObject *)type);
}

void *td_py_raise(tensord_status status, const char *message)
{
    TD_PY_AUTO *error = PyObject_CallFunction(td_py.error_for, "iy", (int)status, message);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    return NULL;
}

void *td_py_fail(tensord_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    TD_PY_AUTO *text = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);
    const char *message = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    return message ? td_py_raise(status, message) : NULL;
}

void *td_py_wrong_type(const char *message, PyObject *object)
{
    TD_PY_AUTO *name = PyObject_GetAttrString((PyObject *)Py_TYPE(object), "__name__");
    return name ? PyErr_Format(PyExc_TypeError, "%s %S", message, name) : NULL;
}

void *td_py_expect(PyObject *object, PyTypeObject *type)
{
    if (PyObject_TypeCheck(object, type))
        return object;
    return PyErr_Format(PyExc_TypeError, "expected %R, not %R", type, Py_TYPE(object));
}

const char *td_py_text(PyObject *text)
{
    if (!PyUnicode_Check(text))
        return td_py_wrong_type("expected a str, not", text);
    Py_ssize_t size = 0;
    const char *bytes = PyUnicode_AsUTF8AndSize(text, &size);
    if (!bytes || strlen(bytes) == (size_t)size)
        return bytes;
    TD_PY_AUTO *start = PyUnicode_Substring(text, 0, 100);
    return start ? td_py_fail(TENSORD_INVALID, "%R has a NUL character", start) : NULL;
}
