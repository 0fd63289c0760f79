/* Finalizer: calls a function that is written in C, once, when it is collected. */
#include "client/python/core/core.h"

typedef struct finalizer {
    PyObject base;
    PyObject *function, *argument;
    pid_t pid;
} finalizer;

static PyObject *finalizer_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    PyObject *function = NULL, *argument = NULL;
    finalizer *self =
        PyArg_ParseTuple(args, "OO", &function, &argument) ? td_py_allocate(type) : NULL;
    if (!self)
        return NULL;
    self->function = Py_NewRef(function);
    self->argument = Py_NewRef(argument);
    self->pid = td_py.pid;
    return &self->base;
}

/* In a cycle, the collector calls this before it clears anything. */
static void finalize(finalizer *self)
{
    if (self->pid != td_py.pid)
        return;
    self->pid = 0;
    PyObject *type = NULL, *error = NULL, *traceback = NULL;
    PyErr_Fetch(&type, &error, &traceback);
    PyObject *result = PyObject_CallFunctionObjArgs(self->function, self->argument, NULL);
    if (!result)
        PyErr_WriteUnraisable(self->function);
    Py_XDECREF(result);
    PyErr_Restore(type, error, traceback);
}

static int finalizer_traverse(finalizer *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(&self->base));
    Py_VISIT(self->function);
    Py_VISIT(self->argument);
    return 0;
}

static void finalizer_dealloc(finalizer *self)
{
    PyObject_GC_UnTrack(self);
    finalize(self);
    Py_DECREF(self->function);
    Py_DECREF(self->argument);
    td_py_free(self);
}

static PyType_Slot slots[] = {
    {Py_tp_new, finalizer_new},
    {Py_tp_finalize, finalize},
    {Py_tp_traverse, finalizer_traverse},
    {Py_tp_dealloc, finalizer_dealloc},
    {0},
};

PyType_Spec td_py_finalizer_spec = {
    .name = "tensord._core.Finalizer",
    .basicsize = sizeof(finalizer),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};
