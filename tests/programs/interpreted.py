"""Python frames whose callers are known. The tests find each call's line by its comment."""

import ctypes
import os
import sys
import threading
import time

LIBC = ctypes.PyDLL(None)


def left_leaf(*_):
    for _ in range(2000):
        pass
    return 0


def right_leaf():
    for _ in range(2000):
        pass


def left():
    compare = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(left_leaf)
    LIBC.qsort((ctypes.c_int * 2)(), 2, 4, compare)  # left calls left_leaf


def right():
    yield right_leaf()  # right calls right_leaf


def fresh(name):
    """The new code object is freed at once, and the next one takes its address."""
    scope = {}
    exec(f"def {name}():\n for _ in range(2000): pass", scope)
    scope.pop(name)()  # fresh calls fresh_one, fresh calls fresh_two


def first():
    fresh("fresh_one")  # first calls fresh


def second():
    fresh("fresh_two")  # second calls fresh


def spin():
    end = time.thread_time() + 0.4
    while time.thread_time() < end:
        left()  # spin calls left
        list(right())  # spin calls right
        first()  # spin calls first
        second()  # spin calls second


class Größe:
    def sleep(self):
        time.sleep(600)  # sleeping


def hold():
    """A PyDLL keeps the GIL during its calls."""
    LIBC.write(1, b"\n", 1)
    LIBC.read(0, ctypes.create_string_buffer(1), 1)  # holding


if sys.argv[1] == "spin":
    if os.fork() == 0:
        thread = threading.Thread(target=spin)
        thread.start()
        thread.join()
        os._exit(0)
    spin()
    os.wait()
    os.execv(sys.argv[2], sys.argv[2:])
else:
    threading.Thread(target=Größe().sleep, daemon=True).start()
    time.sleep(0.3)
    hold()  # main holds
    os.abort()
