/* A library for probe.c, in which an unwinder seems to return to a function that did not call it. */
#define KEPT __attribute__((noinline, visibility("hidden")))

KEPT int _Unwind_RaiseException(int (*next)(void))
{
    while (next() < 0)
        continue;
    return 1;
}

KEPT int probe_jump(int (*next)(void)) { return _Unwind_RaiseException(next); }

int probe_catcher(int (*next)(void)) { return probe_jump(next) + 1; }

int probe_thrower(int (*next)(void)) { return _Unwind_RaiseException(next) + 1; }
