/* The module tensord._core: its state, its functions, and its errors. */
#include "client/python/core/core.h"

#include <dlfcn.h>
#include <pthread.h>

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

static PyObject *c_text(PyObject *module, PyObject *text)
{
    const char *bytes = td_py_text(text);
    return bytes ? PyBytes_FromString(bytes) : NULL;
}

static PyObject *checked_integer(PyObject *module, PyObject *number)
{
    int64_t integer = 0;
    return td_py_integer(number, &integer) ? PyLong_FromLongLong(integer) : NULL;
}

static PyObject *current_interrupt(PyObject *module, PyObject *unused)
{
    return PyLong_FromSize_t(td_py_current_interrupt());
}

static PyObject *ignore(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    return Py_NewRef(Py_None);
}

typedef struct field {
    const char *name;
    void *address;
} field;

#define FUNCTION_ROW(name) {"tensord_" #name, &td_py.c.name},
#define PROVIDED_ROW(name) {#name, &td_py.name},

static PyObject *bind_library(PyObject *module, PyObject *handle)
{
    static const field functions[] = {TD_PY_LIBRARY(FUNCTION_ROW){NULL}};
    void *library = PyLong_AsVoidPtr(handle);
    if (PyErr_Occurred())
        return NULL;
    for (const field *row = functions; row->name; row++) {
        void *function = dlsym(library, row->name);
        if (!function)
            return PyErr_Format(PyExc_OSError, "it lacks %s", row->name);
        memcpy(row->address, &function, sizeof function);
    }
    return Py_NewRef(Py_None);
}

static PyObject *provide(PyObject *module, PyObject *args, PyObject *keywords)
{
    static const field objects[] = {TD_PY_PROVIDED(PROVIDED_ROW){NULL}};
    for (const field *row = objects; keywords && row->name; row++) {
        PyObject *object = PyDict_GetItemString(keywords, row->name);
        if (object)
            *(PyObject **)row->address = Py_NewRef(object);
    }
    return Py_NewRef(Py_None);
}

static void note_process(void)
{
    td_py.pid = getpid();
}

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type)
{
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

static bool fill(PyObject *module)
{
    return add_type(module, &td_py_arguments_spec, &td_py.arguments_type) &&
           add_type(module, &td_py_finalizer_spec, &td_py.finalizer_type) &&
           add_type(module, &td_py_future_spec, &td_py.future_type) &&
           add_type(module, &td_py_handle_spec, &td_py.handle_type) &&
           add_type(module, &td_py_memory_spec, &td_py.memory_type) &&
           add_type(module, &td_py_options_spec, &td_py.options_type) &&
           add_type(module, &td_py_request_spec, &td_py.request_type) &&
           add_type(module, &td_py_session_spec, &td_py.session_type) &&
           (td_py.array_struct_name = PyUnicode_InternFromString("__array_struct__")) &&
           (td_py.sweep_oldest_name = PyUnicode_InternFromString("sweep_oldest")) &&
           (td_py.decode_results = PyObject_GetAttrString(module, "decode_results")) &&
           (td_py.ignore = PyObject_GetAttrString(module, "ignore"));
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
    static PyMethodDef functions[] = {
        {"bind", bind_library, METH_O},
        {"c_text", c_text, METH_O},
        {"checked_integer", checked_integer, METH_O},
        {"current_interrupt", current_interrupt, METH_NOARGS},
        {"decode", TD_PY_METHOD(td_py_decode), METH_FASTCALL},
        {"decode_results", TD_PY_METHOD(td_py_decode_results), METH_FASTCALL},
        {"from_numbers", td_py_from_numbers, METH_O},
        {"ignore", TD_PY_METHOD(ignore), METH_FASTCALL},
        {"provide", TD_PY_METHOD(provide), METH_VARARGS | METH_KEYWORDS},
        {NULL},
    };
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tensord._core", NULL, -1, functions};
    note_process();
    if (pthread_atfork(NULL, NULL, note_process) != 0)
        return PyErr_NoMemory();
    TD_PY_AUTO *module = PyModule_Create(&definition);
    return module && fill(module) ? Py_NewRef(module) : NULL;
}
