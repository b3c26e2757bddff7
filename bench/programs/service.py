"""A service that parses and renders. It prints its seconds of wall time for some rounds, or with 0 waits."""

import json
import sys
import threading
import time

DOCUMENT: str = json.dumps([{"id": number, "tags": ["a", "b"]} for number in range(20)])


def render(value: object) -> str:
    if isinstance(value, dict):
        return "".join(f"<{key}>{render(item)}</{key}>" for key, item in value.items())
    if isinstance(value, list):
        return "".join(render(item) for item in value)
    return str(value)


def through_layers(depth: int, event: threading.Event | None) -> int:
    if depth > 0:
        return through_layers(depth - 1, event)
    if event:
        event.wait()
    return len(render(json.loads(DOCUMENT)))


def main(rounds: int) -> None:
    if rounds == 0:
        for _ in range(50):
            threading.Thread(target=through_layers, args=(20, threading.Event()), daemon=True).start()
    print(flush=True)
    sys.stdin.readline()
    start = time.perf_counter()
    for _ in range(rounds):
        through_layers(20, None)
    print(time.perf_counter() - start, flush=True)
    sys.stdin.read()


main(int(sys.argv[1]))
