/* Arguments: Python's values as a tensord_args. _values.py converts the rarer kinds first. */
#include "client/python/core/core.h"

static bool add(td_py_arguments *arguments, const char *key, PyObject *value, int depth);

typedef void append_tensor(tensord_args *args, const char *key, const tensord_input *tensor);

/* Takes the reference to the tensor's owner. */
static bool add_tensor(td_py_arguments *arguments, const char *key, const td_py_tensor *tensor,
                       append_tensor *append)
{
    TD_PY_AUTO *owner = tensor->owner;
    if (PyList_Append(arguments->borrowed, owner) != 0)
        return false;
    append(arguments->c, key,
           &(tensord_input){tensor->dtype, tensor->rank, tensor->shape, tensor->data});
    return true;
}

static bool add_number(td_py_arguments *arguments, const char *key, PyObject *value,
                       td_py_number kind)
{
    int64_t integer = 0;
    if (kind == TD_PY_BOOLEAN)
        td_py.c.args_boolean(arguments->c, key, PyObject_IsTrue(value) > 0);
    else if (kind == TD_PY_REAL)
        td_py.c.args_real(arguments->c, key, PyFloat_AsDouble(value));
    else if (td_py_integer(value, &integer))
        td_py.c.args_integer(arguments->c, key, integer);
    return !PyErr_Occurred();
}

/* The handle's tensord_ref, for a request that is about to use it. */
static tensord_ref *use(PyObject *handle)
{
    if (PyList_Size(td_py.hosted_calls) > 0) {
        TD_PY_AUTO *noted = PyObject_CallMethod(handle, "_note_use", NULL);
        if (!noted)
            return NULL;
    }
    return ((td_py_handle *)handle)->ref;
}

static bool add_each(td_py_arguments *arguments, PyObject *items, int depth)
{
    TD_PY_AUTO *tuple = PySequence_Tuple(items); /* converting an item may change a list */
    if (!tuple)
        return false;
    for (Py_ssize_t i = 0, count = PyTuple_Size(tuple); i < count; i++) {
        if (!add(arguments, NULL, PyTuple_GetItem(tuple, i), depth))
            return false;
    }
    return true;
}

/* At depth 0 the keys are keywords. */
static bool add_by_key(td_py_arguments *arguments, PyObject *map, int depth)
{
    TD_PY_AUTO *items = PyMapping_Items(map);
    if (!items)
        return false;
    for (Py_ssize_t i = 0; i < PyList_Size(items); i++) {
        TD_PY_AUTO *item = PySequence_GetItem(items, i);
        PyObject *name = NULL, *value = NULL;
        if (!item || !PyArg_UnpackTuple(item, "an item", 2, 2, &name, &value))
            return false;
        const char *key = td_py_text(name);
        if (key && !*key && depth == 0)
            key = td_py_raise(TENSORD_INVALID, "a keyword is empty");
        if (!key || !add(arguments, key, value, depth))
            return false;
    }
    return true;
}

/* A list, a tuple or a dict. */
static bool add_items(td_py_arguments *arguments, const char *key, PyObject *items, int depth)
{
    if (depth > TENSORD_MAX_DEPTH) {
        td_py_fail(TENSORD_LIMIT, "the arguments nest more than %d deep", TENSORD_MAX_DEPTH);
        return false;
    }
    bool is_map = PyDict_Check(items);
    if (!is_map && arguments->literals) {
        td_py_tensor numbers;
        if (!td_py_numbers_pack(items, &numbers))
            return false;
        if (numbers.owner)
            return add_tensor(arguments, key, &numbers, td_py.c.args_literal);
    }
    (is_map ? td_py.c.args_map : td_py.c.args_list)(arguments->c, key);
    if (!(is_map ? add_by_key : add_each)(arguments, items, depth))
        return false;
    td_py.c.args_end(arguments->c);
    return true;
}

static bool add_converted(td_py_arguments *arguments, const char *key, PyObject *value, int depth)
{
    TD_PY_AUTO *converted = PyObject_CallFunctionObjArgs(
        td_py.convert, value, arguments->recording ? Py_True : Py_False, NULL);
    if (!converted)
        return false;
    if (PyObject_TypeCheck(converted, td_py.handle_type)) {
        tensord_ref *ref = use(converted);
        if (ref)
            td_py.c.args_reference(arguments->c, key, ref);
        return ref != NULL;
    }
    if (!PyTuple_Check(converted))
        return add(arguments, key, converted, depth);
    PyObject *array = NULL;
    int dtype = 0;
    td_py_tensor tensor;
    if (!PyArg_ParseTuple(converted, "Oi", &array, &dtype) || !td_py_array_read(array, &tensor))
        return false;
    tensor.dtype = (tensord_dtype)dtype;
    return add_tensor(arguments, key, &tensor, td_py.c.args_tensor);
}

static bool add_array(td_py_arguments *arguments, const char *key, PyObject *array, int depth)
{
    td_py_tensor tensor;
    if (!td_py_array_read(array, &tensor))
        return false;
    if (tensor.dtype != TENSORD_NO_DTYPE)
        return add_tensor(arguments, key, &tensor, td_py.c.args_tensor);
    Py_DECREF(tensor.owner);
    return add_converted(arguments, key, array, depth);
}

static bool add(td_py_arguments *arguments, const char *key, PyObject *value, int depth)
{
    if ((PyObject *)Py_TYPE(value) == td_py.ndarray)
        return add_array(arguments, key, value, depth);
    if (PyObject_TypeCheck(value, td_py.handle_type)) {
        tensord_ref *ref = use(value);
        if (ref)
            td_py.c.args_stored(arguments->c, key, ref);
        return ref != NULL;
    }
    if (value == Py_None) {
        td_py.c.args_null(arguments->c, key);
        return true;
    }
    if (PyUnicode_Check(value)) {
        const char *text = td_py_text(value);
        if (text)
            td_py.c.args_text(arguments->c, key, text);
        return text != NULL;
    }
    if (PyList_Check(value) || PyTuple_Check(value) || PyDict_Check(value))
        return add_items(arguments, key, value, depth + 1);
    td_py_number kind = td_py_number_kind(value);
    return kind == TD_PY_NO_NUMBER ? add_converted(arguments, key, value, depth)
                                   : add_number(arguments, key, value, kind);
}

PyObject *td_py_arguments_new(PyObject *positional, PyObject *keywords, bool recording,
                              bool literals)
{
    if (positional != Py_None && !PyTuple_Check(positional) && !PyList_Check(positional))
        return td_py_wrong_type("args must be a tuple or a list, not", positional);
    int has_keywords = PyObject_IsTrue(keywords);
    TD_PY_AUTO *object = has_keywords < 0 ? NULL : td_py_allocate(td_py.arguments_type);
    td_py_arguments *arguments = (td_py_arguments *)object;
    if (!arguments || !(arguments->borrowed = PyList_New(0)))
        return NULL;
    arguments->c = td_py.c.args_new();
    arguments->pid = td_py.pid;
    arguments->recording = recording;
    arguments->literals = literals;
    if ((positional != Py_None && !add_each(arguments, positional, 0)) ||
        (has_keywords && !add_by_key(arguments, keywords, 0)))
        return NULL;
    return Py_NewRef(object);
}

static PyObject *arguments_new(PyTypeObject *type, PyObject *args, PyObject *named)
{
    static char *names[] = {"session", "positional", "keywords", "recording", "literals", NULL};
    td_py_session *session = NULL;
    PyObject *positional = NULL, *keywords = Py_None;
    int recording = 0, literals = 1;
    if (!PyArg_ParseTupleAndKeywords(args, named, "O!O|Opp", names, td_py.session_type, &session,
                                     &positional, &keywords, &recording, &literals) ||
        !td_py_session_check(session))
        return NULL;
    return td_py_arguments_new(positional, keywords, recording, literals);
}

static void arguments_dealloc(td_py_arguments *arguments)
{
    if (arguments->pid == td_py.pid)
        td_py.c.args_free(arguments->c);
    Py_XDECREF(arguments->borrowed);
    td_py_free(arguments);
}

static PyObject *get_address(td_py_arguments *arguments, void *unused)
{
    return PyLong_FromVoidPtr(arguments->c);
}

static PyObject *get_self(PyObject *arguments, void *unused)
{
    return Py_NewRef(arguments);
}

static PyGetSetDef properties[] = {
    {"_as_parameter_", (getter)get_address},
    {"pointer", get_self},
    {NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_new, arguments_new},
    {Py_tp_dealloc, arguments_dealloc},
    {Py_tp_getset, properties},
    {0},
};

PyType_Spec td_py_arguments_spec = {
    .name = "tensord._core.Arguments",
    .basicsize = sizeof(td_py_arguments),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = slots,
};
