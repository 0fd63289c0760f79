/* The base of Session: starts calls, and decides which thread moves the bytes, and when. */
#include "client/python/core/core.h"

#include <semaphore.h>
#include <stdatomic.h>
#include <time.h>

/* A write costs more than all else in a small call. So once BURST_LENGTH requests have been started
 * within BURST_GAP seconds of each other, later ones leave in batches. */
#define BURST_GAP 50e-6
#define POLL_SLICE 0.02
enum {
    BURST_LENGTH = 8,
    BATCH = 32,
    /* The background thread checks on a program that does its own waiting after a pause. For a
     * while after a burst it divides that into ticks, and at each sends what is held back. */
    PAUSE_NANOSECONDS = 5000000,
    PAUSE_TICKS = 5,
    TICKING_SECONDS = 1,
};

struct td_py_session {
    PyObject base;
    tensord_client *client;
    PyTypeObject *rref_class;
    PyObject *pending; /* an OrderedDict from each Future in flight to its request */
    PyObject *watched; /* the set of those with callbacks */
    PyObject *closed_context;
    pid_t pid;
    bool closed;

    bool has_work;
    bool asleep;
    sem_t wakeup;
    double last_send, last_burst;
    unsigned burst; /* the requests so far, up to BURST_LENGTH */

    /* The background thread uses these without the GIL. */
    atomic_bool busy;    /* the program has moved bytes since the pause began */
    atomic_bool ticking; /* it will send what is held back, before it next needs the GIL */
    atomic_uint held_back;
};

double td_py_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

bool td_py_session_is_ours(const td_py_session *session)
{
    return session->pid == td_py.pid;
}

bool td_py_session_check(const td_py_session *session)
{
    if (td_py_session_is_ours(session))
        return true;
    td_py_raise(TENSORD_FAILED,
                "the client was opened before a fork; open another in this process");
    return false;
}

bool td_py_session_has_closed(const td_py_session *session, PyObject *context)
{
    return context && context != Py_None && context == session->closed_context;
}

PyTypeObject *td_py_session_rref_class(const td_py_session *session)
{
    return session->rref_class;
}

bool td_py_session_track(td_py_session *session, PyObject *future, PyObject *request)
{
    return session->closed || PyObject_SetItem(session->pending, future, request) == 0;
}

bool td_py_session_forget(td_py_session *session, PyObject *future)
{
    if (PyDict_Contains(session->pending, future) > 0)
        PyObject_DelItem(session->pending, future);
    return !PyErr_Occurred() && PySet_Discard(session->watched, future) >= 0;
}

bool td_py_session_sweep(td_py_session *session)
{
    if (PyDict_Size(session->pending) == 0)
        return true;
    TD_PY_AUTO *result = PyObject_CallMethodObjArgs(&session->base, td_py.sweep_oldest_name, NULL);
    return result != NULL;
}

/* ---- Moving bytes */

void td_py_session_wake(td_py_session *session)
{
    session->has_work = true;
    if (session->asleep) {
        session->asleep = false;
        sem_post(&session->wakeup);
    }
}

static bool move_bytes(td_py_session *session, tensord_future *future, double seconds)
{
    session->busy = true;
    PyThreadState *thread = PyEval_SaveThread();
    tensord_event event = td_py.c.future_wait(future, seconds);
    PyEval_RestoreThread(thread);
    return event == TENSORD_EVENT_DONE;
}

bool td_py_session_wait(td_py_session *session, tensord_future *future, double seconds)
{
    session->burst = 0;
    return move_bytes(session, future, seconds);
}

void td_py_session_send(td_py_session *session, tensord_future *future)
{
    td_py_session_wake(session);
    double now = td_py_now();
    if (now - session->last_send > BURST_GAP)
        session->burst = 0;
    session->last_send = now;
    if (session->burst < BURST_LENGTH) {
        session->burst++;
    } else {
        session->last_burst = now;
        if (++session->held_back < BATCH && session->ticking)
            return;
    }
    session->held_back = 0;
    move_bytes(session, future, 0);
    session->last_send = td_py_now();
}

static void send_held_back(td_py_session *session)
{
    if (atomic_exchange(&session->held_back, 0))
        td_py.c.poll(session->client, -1, 0);
}

/* A thread that waits gets its answer soonest when it reads the socket itself. */
static void leave_to_program(td_py_session *session)
{
    session->busy = false;
    int ticks = td_py_now() - session->last_burst < TICKING_SECONDS ? PAUSE_TICKS : 1;
    session->ticking = ticks > 1;
    PyThreadState *thread = PyEval_SaveThread();
    for (int tick = 1; tick <= ticks; tick++) {
        nanosleep(&(struct timespec){.tv_nsec = PAUSE_NANOSECONDS / ticks}, NULL);
        session->ticking = tick < ticks;
        send_held_back(session);
    }
    PyEval_RestoreThread(thread);
}

static void sleep_until_woken(td_py_session *session)
{
    session->asleep = true;
    PyThreadState *thread = PyEval_SaveThread();
    while (sem_wait(&session->wakeup) != 0)
        continue; /* after a signal */
    PyEval_RestoreThread(thread);
}

static PyObject *serve_once(td_py_session *session, PyObject *unused)
{
    if (!session->has_work && PyDict_Size(session->pending) == 0)
        sleep_until_woken(session);
    if (PySet_Size(session->watched) == 0)
        leave_to_program(session);
    if (PySet_Size(session->watched) > 0 || !session->busy) {
        session->has_work = false;
        PyThreadState *thread = PyEval_SaveThread();
        td_py.c.poll(session->client, -1, POLL_SLICE);
        PyEval_RestoreThread(thread);
    }
    return Py_NewRef(Py_None);
}

static PyObject *wake(td_py_session *session, PyObject *unused)
{
    td_py_session_wake(session);
    return Py_NewRef(Py_None);
}

static PyObject *check_process(td_py_session *session, PyObject *unused)
{
    return td_py_session_check(session) ? Py_NewRef(Py_None) : NULL;
}

/* ---- Calls */

typedef struct call {
    const char *worker, *function;
    const tensord_args *args;
    const td_py_options *options;
} call;

static const char *name_of(PyObject *name)
{
    return PyBytes_Check(name) ? PyBytes_AsString(name) : td_py_text(name);
}

/* Reads a worker, a function, args, kwargs and options. Returns what the call borrows. */
static PyObject *read_call(td_py_session *session, PyObject *const *args, call *read)
{
    const td_py_options *options = td_py_expect(args[4], td_py.options_type);
    if (!options || !td_py_session_check(session))
        return NULL;
    TD_PY_AUTO *arguments =
        td_py_arguments_new(args[2], args[3], td_py_options_record(options), true);
    if (!arguments || !(read->function = name_of(args[1])) || !(read->worker = name_of(args[0])))
        return NULL;
    read->args = ((td_py_arguments *)arguments)->c;
    read->options = options;
    return Py_NewRef(arguments);
}

static PyObject *start_call(td_py_session *session, PyObject *const *args, Py_ssize_t count)
{
    if (count != 5)
        return PyErr_Format(PyExc_TypeError, "call() takes 5 arguments");
    call read;
    TD_PY_AUTO *borrowed = read_call(session, args, &read);
    if (!borrowed)
        return NULL;
    tensord_future *future = td_py.c.call_async(session->client, read.worker, read.function,
                                                read.args, &read.options->c);
    return td_py_request_new(session, future, td_py.decode_results, borrowed);
}

/* A tuple of handles. Takes the references' counts, even if it fails. */
static PyObject *adopt_all(td_py_session *session, tensord_ref **refs, Py_ssize_t count,
                           PyObject *context)
{
    PyObject *handles = PyErr_Occurred() ? NULL : PyTuple_New(count);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!handles) {
            td_py.c.ref_release(refs[i]);
            continue;
        }
        PyObject *handle = td_py_handle_new(session->rref_class, session, refs[i]);
        if (handle)
            ((td_py_handle *)handle)->context = Py_XNewRef(context);
        if (!handle || PyTuple_SetItem(handles, i, handle) != 0)
            Py_CLEAR(handles);
    }
    return handles;
}

static PyObject *start_remote(td_py_session *session, PyObject *const *args, Py_ssize_t count)
{
    if (count != 6)
        return PyErr_Format(PyExc_TypeError, "remote() takes 6 arguments");
    call read;
    Py_ssize_t results = PyNumber_AsSsize_t(args[5], PyExc_OverflowError);
    TD_PY_AUTO *borrowed = PyErr_Occurred() ? NULL : read_call(session, args, &read);
    if (!borrowed)
        return NULL;
    tensord_ref **refs = PyMem_Calloc((size_t)results, sizeof(tensord_ref *));
    if (!refs)
        return PyErr_NoMemory();
    tensord_future *future =
        td_py.c.remote_async(session->client, read.worker, read.function, read.args,
                             &read.options->c, refs, (size_t)results);
    TD_PY_AUTO *request = td_py_request_new(session, future, td_py.ignore, borrowed);
    TD_PY_AUTO *handles = adopt_all(session, refs, results, read.options->context);
    PyMem_Free(refs);
    return request && handles ? PyTuple_Pack(2, request, handles) : NULL;
}

/* ---- The type */

static int session_init(td_py_session *session, PyObject *args, PyObject *keywords)
{
    PyObject *address = NULL, *rref_class = NULL, *pending = NULL, *watched = NULL;
    if (!PyArg_ParseTuple(args, "OO!O!O!", &address, &PyType_Type, &rref_class, &PyDict_Type,
                          &pending, &PySet_Type, &watched))
        return -1;
    session->client = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred())
        return -1;
    sem_init(&session->wakeup, 0, 0);
    session->rref_class = (PyTypeObject *)Py_NewRef(rref_class);
    session->pending = Py_NewRef(pending);
    session->watched = Py_NewRef(watched);
    session->pid = td_py.pid;
    return 0;
}

static int session_traverse(td_py_session *session, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(&session->base));
    Py_VISIT(session->rref_class);
    Py_VISIT(session->pending);
    Py_VISIT(session->watched);
    return 0;
}

static void session_dealloc(td_py_session *session)
{
    PyObject_GC_UnTrack(session);
    if (session->pending)
        sem_destroy(&session->wakeup);
    Py_XDECREF((PyObject *)session->rref_class);
    Py_XDECREF(session->pending);
    Py_XDECREF(session->watched);
    Py_XDECREF(session->closed_context);
    td_py_free(session);
}

static PyMethodDef methods[] = {
    {"call", TD_PY_METHOD(start_call), METH_FASTCALL},
    {"check_process", TD_PY_METHOD(check_process), METH_NOARGS},
    {"remote", TD_PY_METHOD(start_remote), METH_FASTCALL},
    {"serve_once", TD_PY_METHOD(serve_once), METH_NOARGS},
    {"wake", TD_PY_METHOD(wake), METH_NOARGS},
    {NULL},
};

static PyMemberDef members[] = {
    {"_closed", T_BOOL, offsetof(td_py_session, closed)},
    {"closed_context", T_OBJECT, offsetof(td_py_session, closed_context)},
    {"pid", T_INT, offsetof(td_py_session, pid), READONLY},
    {NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_init, session_init},       {Py_tp_traverse, session_traverse},
    {Py_tp_dealloc, session_dealloc}, {Py_tp_methods, methods},
    {Py_tp_members, members},         {0},
};

PyType_Spec td_py_session_spec = {
    .name = "tensord._core.Session",
    .basicsize = sizeof(td_py_session),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};
