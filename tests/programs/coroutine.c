/* A library for probe.c that calls on from a coroutine, whose stack lies inside the thread's. */
#include <ucontext.h>

static int (*volatile callee)(void);
static volatile int result;

static void probe_body(void) { result = callee(); }

int probe_switch(int (*next)(void))
{
    char stack[1 << 16];
    ucontext_t own, other;
    callee = next;
    getcontext(&other);
    other.uc_stack.ss_sp = stack;
    other.uc_stack.ss_size = sizeof stack;
    other.uc_link = &own;
    makecontext(&other, probe_body, 0);
    swapcontext(&own, &other);
    return result;
}
