"""Prints the functions in which a recording spent the most, through ctypes.

python3 hottest.py examples/s390x/perf.data examples/s390x/sysroot
"""

import os
import sys
from collections import Counter
from ctypes import CDLL, POINTER, Structure, byref, sizeof
from ctypes import c_bool, c_char_p, c_int64, c_size_t, c_uint32, c_uint64, c_void_p


# A structure that is not in an array may leave out the fields after those that are used.
class Options(Structure):
    _fields_ = [("type_size", c_size_t), ("flags", c_size_t), ("max_stack", c_size_t), ("symfs", c_char_p)]


class Location(Structure):
    _fields_ = [
        ("module", c_char_p), ("build_id", c_void_p), ("build_id_size", c_size_t),
        ("address", c_uint64), ("function_offset", c_int64), ("function_name", c_char_p),
    ]


class Frame(Structure):
    _fields_ = [
        ("address", c_uint64), ("stack_pointer", c_uint64), ("location", POINTER(Location)),
        ("origin", c_char_p), ("reserved", c_uint64 * 2),
    ]


class Sample(Structure):
    _fields_ = [
        ("event", c_char_p), ("comm", c_char_p), ("pid", c_uint32), ("tid", c_uint32), ("cpu", c_int64),
        ("time", c_uint64), ("period", c_uint64), ("frames", POINTER(Frame)), ("frame_count", c_size_t),
    ]


xunwind = CDLL("libxunwind.so.0")
xunwind.xunwind_error_message.restype = c_char_p
xunwind.xunwind_recording_open.restype = c_void_p
xunwind.xunwind_recording_next.restype = c_bool


def weights_of(path: str, sysroot: str) -> Counter[tuple[str, str]]:
    """The sum of the periods for each event and innermost function."""
    options = Options(type_size=sizeof(Options), symfs=os.fsencode(sysroot))
    recording = c_void_p(xunwind.xunwind_recording_open(os.fsencode(path), byref(options)))
    if not recording:
        sys.exit(xunwind.xunwind_error_message().decode())
    weights: Counter[tuple[str, str]] = Counter()
    pointer = POINTER(Sample)()
    while xunwind.xunwind_recording_next(recording, byref(pointer)) and pointer:
        sample = pointer.contents
        name = sample.frames[0].location.contents.function_name if sample.frame_count else None
        weights[sample.event.decode(), (name or b"?").decode()] += sample.period
    xunwind.xunwind_recording_free(recording)
    return weights


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: hottest.py RECORDING SYSROOT")
    for (event, function), weight in weights_of(sys.argv[1], sys.argv[2]).most_common(3):
        print(f"{weight:>14} {event}  {function}")
