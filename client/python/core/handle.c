/* The base of RRef: one count of a tensord_ref. */
#include "client/python/core/core.h"

PyObject *td_py_handle_new(PyTypeObject *type, td_py_session *session, tensord_ref *ref)
{
    td_py_handle *handle = td_py_allocate(type);
    if (!handle) {
        td_py.c.ref_release(ref);
        return NULL;
    }
    handle->session = (td_py_session *)Py_NewRef((PyObject *)session);
    handle->ref = ref;
    return &handle->base;
}

static PyObject *refuse_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    return PyErr_Format(PyExc_TypeError, "references come from put(), remote() and get_rref()");
}

static PyObject *adopt(PyTypeObject *type, PyObject *args)
{
    td_py_session *session = NULL;
    PyObject *address = NULL;
    if (!PyArg_ParseTuple(args, "O!O", td_py.session_type, &session, &address))
        return NULL;
    tensord_ref *ref = PyLong_AsVoidPtr(address);
    return PyErr_Occurred() ? NULL : td_py_handle_new(type, session, ref);
}

static int handle_traverse(td_py_handle *handle, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(&handle->base));
    Py_VISIT(handle->session);
    return 0;
}

static void handle_dealloc(td_py_handle *handle)
{
    PyObject_GC_UnTrack(handle);
    if (td_py_session_is_ours(handle->session)) {
        if (td_py_session_has_closed(handle->session, handle->context))
            td_py.c.ref_set_owning(handle->ref, false); /* which saves a needless drop */
        td_py.c.ref_release(handle->ref);
        td_py_session_wake(handle->session);
    }
    Py_XDECREF(handle->context);
    Py_DECREF((PyObject *)handle->session);
    td_py_free(handle);
}

static PyObject *handle_str(td_py_handle *handle)
{
    return PyUnicode_FromString(td_py.c.ref_text(handle->ref));
}

static PyObject *get_pointer(td_py_handle *handle, void *unused)
{
    return PyLong_FromVoidPtr(handle->ref);
}

static PyMethodDef methods[] = {{"_adopt", TD_PY_METHOD(adopt), METH_VARARGS | METH_CLASS}, {NULL}};

static PyMemberDef members[] = {
    {"_session", T_OBJECT_EX, offsetof(td_py_handle, session), READONLY},
    {NULL},
};

static PyGetSetDef properties[] = {{"_pointer", (getter)get_pointer}, {NULL}};

static PyType_Slot slots[] = {
    {Py_tp_new, refuse_new},         {Py_tp_traverse, handle_traverse},
    {Py_tp_dealloc, handle_dealloc}, {Py_tp_str, handle_str},
    {Py_tp_methods, methods},        {Py_tp_members, members},
    {Py_tp_getset, properties},      {0},
};

PyType_Spec td_py_handle_spec = {
    .name = "tensord._core.Handle",
    .basicsize = sizeof(td_py_handle),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};
