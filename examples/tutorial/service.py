"""The Python service of docs/runtimes.md. It handles made-up requests until it is stopped."""

import time


def count_primes(limit):
    count = 0
    for number in range(2, limit):
        for divisor in range(2, number):
            if number % divisor == 0:
                break
        else:
            count += 1
    return count


def handle_request():
    count_primes(2000)
    time.sleep(0.05)


while True:
    handle_request()
