/* A session's requests in flight: which thread moves their bytes, and when. */
#include "client/python/core/core.h"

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

PyObject *td_py_session_serve_once(td_py_session *session, PyObject *unused)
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
