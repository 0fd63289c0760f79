/* The module tensord._core: its functions and its types. */
#include "client/python/core/core.h"

#include <dlfcn.h>
#include <pthread.h>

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
