/* A library for probe.c, whose name and frame differ from build to build. */
#ifndef ROOM
#define ROOM 64
#endif

int NAME(int (*next)(void))
{
    volatile char room[ROOM];
    room[0] = 1;
    return next() + room[0];
}
