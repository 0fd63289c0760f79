/* The base of Request: owns a tensord_future, and waits for it. */
#include "client/python/core/core.h"

#include <math.h>

/* Python handles a signal only between two waits, so none may last longer than this. */
#define WAIT_SLICE 0.05

/* The capsule's context is the process that made it. */
static void free_future(PyObject *owner)
{
    if ((intptr_t)PyCapsule_GetContext(owner) == td_py.pid)
        td_py.c.future_free(PyCapsule_GetPointer(owner, NULL));
}

PyObject *td_py_request_new(PyTypeObject *type, td_py_session *session, tensord_future *future,
                            PyObject *decode, PyObject *borrowed)
{
    PyObject *owner = PyCapsule_New(future, NULL, free_future);
    td_py_request *request = owner ? td_py_allocate(type) : NULL;
    if (!request) {
        Py_XDECREF(owner);
        td_py.c.future_abandon(future);
        td_py.c.future_free(future);
        return NULL;
    }
    PyCapsule_SetContext(owner, (void *)(intptr_t)td_py.pid);
    request->session = (td_py_session *)Py_NewRef((PyObject *)session);
    request->future = future;
    request->owner = owner;
    request->decode = Py_NewRef(decode);
    request->borrowed = Py_NewRef(borrowed);
    return &request->base;
}

/* It makes the call itself, so that no KeyboardInterrupt can leave a future without an owner. */
static PyObject *request_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    td_py_session *session = NULL;
    PyObject *function = NULL, *decode = NULL, *arguments = NULL;
    if (!PyArg_ParseTuple(args, "O!OOO!", td_py.session_type, &session, &function, &decode,
                          &PyTuple_Type, &arguments) ||
        !td_py_session_check(session))
        return NULL;
    TD_PY_AUTO *address = PyObject_Call(function, arguments, NULL);
    tensord_future *future = address ? PyLong_AsVoidPtr(address) : NULL;
    return future ? td_py_request_new(type, session, future, decode, arguments) : NULL;
}

/* It hides `borrowed` from the collector, which might otherwise clear that first. */
static int request_traverse(td_py_request *request, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(&request->base));
    Py_VISIT(request->session);
    Py_VISIT(request->decode);
    return 0;
}

static void request_dealloc(td_py_request *request)
{
    PyObject_GC_UnTrack(request);
    if (td_py_session_is_ours(request->session)) {
        td_py.c.future_abandon(request->future);
        if (request->unattended) /* its result may be the last to hold a reference */
            td_py_session_wake(request->session);
    }
    Py_DECREF(request->owner);
    Py_XDECREF(request->borrowed);
    Py_DECREF(request->decode);
    Py_DECREF((PyObject *)request->session);
    td_py_free(request);
}

/* 1 if it is done, 0 if the deadline has passed, and -1 for an exception. */
static int wait_until(td_py_request *request, double deadline)
{
    if (!td_py_session_check(request->session))
        return -1;
    while (!td_py.c.future_done(request->future)) {
        double left = deadline == INFINITY ? WAIT_SLICE : deadline - td_py_now();
        double slice = left > WAIT_SLICE ? WAIT_SLICE : left > 0 ? left : 0;
        if (td_py_session_wait(request->session, request->future, slice))
            break;
        if (PyErr_CheckSignals() != 0)
            return -1;
        if (slice == 0)
            return 0;
    }
    Py_CLEAR(request->borrowed);
    return 1;
}

static PyObject *request_wait(td_py_request *request, PyObject *deadline)
{
    double until = deadline == Py_None ? INFINITY : PyFloat_AsDouble(deadline);
    int done = PyErr_Occurred() ? -1 : wait_until(request, until);
    return done < 0 ? NULL : PyBool_FromLong(done);
}

static PyObject *raise_failure(const tensord_future *future)
{
    tensord_error error;
    td_py.c.future_status(future, &error);
    return td_py_raise(error.status, error.message);
}

static PyObject *request_result(td_py_request *request, PyObject *unused)
{
    const tensord_value *result = td_py.c.future_result(request->future);
    if (!result)
        return raise_failure(request->future);
    TD_PY_AUTO *address = PyLong_FromVoidPtr((void *)result);
    return address ? PyObject_CallFunctionObjArgs(request->decode, request, address, NULL) : NULL;
}

static PyObject *request_finish(td_py_request *request, PyObject *unused)
{
    if (wait_until(request, INFINITY) > 0)
        return td_py_session_sweep(request->session) ? request_result(request, NULL) : NULL;
    if (td_py_session_is_ours(request->session))
        td_py.c.future_abandon(request->future);
    return NULL;
}

static PyObject *request_send(td_py_request *request, PyObject *unused)
{
    if (!td_py_session_check(request->session))
        return NULL;
    Py_CLEAR(request->borrowed);
    request->unattended = true;
    td_py_session_send(request->session, request->future);
    return Py_NewRef(Py_None);
}

static PyObject *request_done(td_py_request *request, PyObject *unused)
{
    return PyBool_FromLong(td_py.c.future_done(request->future));
}

static PyObject *request_cancel(td_py_request *request, PyObject *unused)
{
    if (!td_py_session_check(request->session))
        return NULL;
    td_py.c.future_cancel(request->future);
    return Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"cancel", TD_PY_METHOD(request_cancel), METH_NOARGS},
    {"done", TD_PY_METHOD(request_done), METH_NOARGS},
    {"finish", TD_PY_METHOD(request_finish), METH_NOARGS},
    {"result", TD_PY_METHOD(request_result), METH_NOARGS},
    {"send", TD_PY_METHOD(request_send), METH_NOARGS},
    {"wait", TD_PY_METHOD(request_wait), METH_O},
    {NULL},
};

static PyMemberDef members[] = {
    {"session", T_OBJECT_EX, offsetof(td_py_request, session), READONLY},
    {NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_new, request_new}, {Py_tp_traverse, request_traverse}, {Py_tp_dealloc, request_dealloc},
    {Py_tp_methods, methods}, {Py_tp_members, members},           {0},
};

PyType_Spec td_py_request_spec = {
    .name = "tensord._core.Request",
    .basicsize = sizeof(td_py_request),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};
