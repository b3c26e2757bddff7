/* Stores through a null pointer, below frames that need the frame pointer and saved registers. */
#include "system.h"

static int *volatile nowhere;

APART int store(int value) { return *nowhere = value; }

APART int with_alloca(int size) {
    volatile char *room = __builtin_alloca(size);
    room[0] = 1;
    return store(size) + room[0];
}

APART int descend(int depth) {
    volatile int kept = depth;
    return (depth ? descend(depth - 1) : with_alloca(40 + kept)) + kept;
}

APART int main(void) {
    volatile int depth = 2;
    return descend(depth) + depth;
}

ENTRY void _start(void) {
    main();
    leave();
}
