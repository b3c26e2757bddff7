/* Functions that leave by tail calls. With SECOND_UNIT, those that the others call from afar. */
#ifdef __clang__
#define KEPT __attribute__((noinline))
#else
#define KEPT __attribute__((noipa))
#endif
#define MARK() __asm__ volatile("# %c0" : : "i"(__LINE__) : "memory")

typedef int Next(void);
int probe_far(Next *next);
int probe_last(Next *next);

#ifdef SECOND_UNIT
KEPT int probe_last(Next *next)
{
    return next() + 1;
}

KEPT int probe_far(Next *next)
{
    MARK();
    return probe_last(next);
}
#else
static volatile int is_left;
static int (*volatile pointer)(Next *) = probe_last;

static KEPT int probe_near(Next *next)
{
    MARK();
    return probe_far(next);
}

int probe_chain(Next *next)
{
    return probe_near(next) + 2;
}

/* It has two ways to probe_last, and the stack does not show which it took. */
static KEPT int probe_fork(Next *next)
{
    if (is_left)
        return probe_near(next);
    MARK();
    return probe_last(next);
}

static KEPT int probe_before_fork(Next *next)
{
    MARK();
    return probe_fork(next);
}

int probe_ambiguous(Next *next)
{
    return probe_before_fork(next) + 3;
}

/* It takes the way that its debug information cannot follow. */
static KEPT int probe_dispatch(Next *next)
{
    if (is_left)
        return probe_near(next);
    return pointer(next);
}

int probe_indirect(Next *next)
{
    return probe_dispatch(next) + 4;
}
#endif
