/* The base of Future: an outcome that is set once, and the request that it may come from. */
#include "client/python/core/core.h"

typedef struct future {
    PyObject base;
    td_py_request *request; /* until it is done */
    PyObject *value, *error;
    PyObject *callbacks; /* a list, made when it is first asked for */
    bool done;
} future;

PyObject *td_py_future_new(td_py_request *request)
{
    future *self = td_py_allocate((PyTypeObject *)td_py.future_class);
    if (self)
        self->request = (td_py_request *)Py_NewRef(&request->base);
    return (PyObject *)self;
}

/* The first outcome counts. Returns whether this is it, or -1. */
static int store(future *self, PyObject *value, PyObject *error)
{
    if (self->done)
        return 0;
    self->done = true;
    self->value = Py_XNewRef(value);
    self->error = Py_XNewRef(error);
    TD_PY_AUTO *request = (PyObject *)self->request;
    self->request = NULL;
    return !request || td_py_session_forget(((td_py_request *)request)->session, &self->base) ? 1
                                                                                              : -1;
}

static PyObject *take_exception(void)
{
    PyObject *type = NULL, *error = NULL, *traceback = NULL;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback)
        PyException_SetTraceback(error, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return error;
}

/* Takes the outcome of a request that is done. After Ctrl-C, that can be read again. */
static bool take_outcome(future *self, td_py_request *request)
{
    TD_PY_AUTO *value = td_py_request_result(request);
    if (!value && !PyErr_ExceptionMatches(PyExc_Exception))
        return false;
    TD_PY_AUTO *error = value ? NULL : take_exception();
    if (store(self, value, error) < 0)
        return false;
    if (!self->callbacks)
        return true;
    TD_PY_AUTO *called = PyObject_CallMethod(&self->base, "_call_back", NULL);
    return called != NULL;
}

static PyObject *collect(future *self, PyObject *unused)
{
    td_py_request *request = self->request;
    TD_PY_AUTO *held = Py_XNewRef((PyObject *)request); /* another thread may complete it */
    if (held && td_py.c.future_done(request->future) && !take_outcome(self, request))
        return NULL;
    return PyBool_FromLong(self->done);
}

static PyObject *await_request(future *self, PyObject *deadline)
{
    td_py_request *request = self->request;
    TD_PY_AUTO *held = Py_XNewRef((PyObject *)request);
    int done = held ? td_py_request_wait(request, deadline) : 1;
    if (done < 0 || (done && !self->done && held && !take_outcome(self, request)))
        return NULL;
    return PyBool_FromLong(done);
}

static PyObject *store_outcome(future *self, PyObject *args)
{
    PyObject *value = NULL, *error = NULL;
    int first = PyArg_ParseTuple(args, "OO", &value, &error) ? store(self, value, error) : -1;
    return first < 0 ? NULL : PyBool_FromLong(first);
}

static PyObject *get_callbacks(future *self, void *unused)
{
    if (!self->callbacks) {
        TD_PY_AUTO *list = PyList_New(0); /* a collection in here may let another thread run */
        if (!self->callbacks)
            self->callbacks = Py_XNewRef(list);
    }
    return PyErr_Occurred() ? NULL : Py_XNewRef(self->callbacks);
}

static int future_traverse(future *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(&self->base));
    Py_VISIT(self->request);
    Py_VISIT(self->value);
    Py_VISIT(self->error);
    Py_VISIT(self->callbacks);
    return 0;
}

static int future_clear(future *self)
{
    Py_CLEAR(self->request);
    Py_CLEAR(self->value);
    Py_CLEAR(self->error);
    Py_CLEAR(self->callbacks);
    return 0;
}

static void future_dealloc(future *self)
{
    PyObject_GC_UnTrack(self);
    future_clear(self);
    td_py_free(self);
}

static PyMethodDef methods[] = {
    {"_await_request", TD_PY_METHOD(await_request), METH_O},
    {"_collect", TD_PY_METHOD(collect), METH_NOARGS},
    {"_store", TD_PY_METHOD(store_outcome), METH_VARARGS},
    {NULL},
};

static PyMemberDef members[] = {
    {"_done", T_BOOL, offsetof(future, done), READONLY},
    {"_error", T_OBJECT, offsetof(future, error), READONLY},
    {"_request", T_OBJECT, offsetof(future, request), READONLY},
    {"_value", T_OBJECT, offsetof(future, value), READONLY},
    {NULL},
};

static PyGetSetDef properties[] = {{"_callbacks", (getter)get_callbacks}, {NULL}};

static PyType_Slot slots[] = {
    {Py_tp_traverse, future_traverse},
    {Py_tp_clear, future_clear},
    {Py_tp_dealloc, future_dealloc},
    {Py_tp_methods, methods},
    {Py_tp_members, members},
    {Py_tp_getset, properties},
    {0},
};

PyType_Spec td_py_future_spec = {
    .name = "tensord._core.Future",
    .basicsize = sizeof(future),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};
