// waiters COUNT: a server's threads, blocked in eight ways below some templates and inlined calls.
// For each line of input, it prints for how many microseconds it was stopped before the next.
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <future>
#include <iostream>
#include <latch>
#include <map>
#include <string>
#include <thread>
#include <vector>

using Clock = std::chrono::steady_clock;

static std::mutex held, guard;
static std::condition_variable never;

template <int Kind> void block(std::latch &started) {
    std::unique_lock lock(guard, std::defer_lock);
    std::promise<std::string> promise;
    started.count_down();
    if constexpr (Kind % 4 == 0) {
        held.lock();
    } else if constexpr (Kind % 4 == 1) {
        lock.lock();
        never.wait(lock, [] { return false; });
    } else if constexpr (Kind % 4 == 2) {
        promise.get_future().get();
    } else {
        std::this_thread::sleep_for(std::chrono::hours(24));
    }
}

template <int Kind, int Depth> void handle(std::latch &started) {
    std::map<std::string, std::function<void()>> routes;
    if constexpr (Depth == 0) {
        routes["last"] = [&] { block<Kind>(started); };
    } else {
        routes["next"] = [&] { handle<Kind, Depth - 1>(started); };
    }
    std::for_each(routes.begin(), routes.end(), [](const auto &route) { route.second(); });
}

static long voluntary_switches() {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

// This thread never sleeps here, so a voluntary switch is a stop and not a preemption.
static Clock::duration time_stopped_until_input() {
    pollfd input{.fd = 0, .events = POLLIN, .revents = 0};
    Clock::duration stopped{};
    Clock::time_point earlier = Clock::now(), last = earlier;
    for (long switches = voluntary_switches(); poll(&input, 1, 0) <= 0;) {
        const long count = voluntary_switches();
        const Clock::time_point now = Clock::now();
        if (count != switches) {
            stopped += now - earlier;
        }
        switches = count, earlier = last, last = now;
    }
    return stopped;
}

int main(int, char **argv) {
    // Small stacks and one arena keep the core small.
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 256 << 10);
    pthread_setattr_default_np(&attributes);
    mallopt(M_ARENA_MAX, 1);

    const int count = std::stoi(argv[1]) - 1;
    const std::vector<void (*)(std::latch &)> kinds{
        handle<0, 4>, handle<1, 5>, handle<2, 6>,  handle<3, 7>,
        handle<4, 8>, handle<5, 9>, handle<6, 10>, handle<7, 11>};
    std::latch started(count);
    held.lock();
    for (int n = 0; n < count; n++) {
        std::thread(kinds[n % kinds.size()], std::ref(started)).detach();
    }
    started.wait();
    std::cout << "ready" << std::endl;
    for (std::string line; std::getline(std::cin, line);) {
        std::cout << "watching" << std::endl;
        const auto stopped = time_stopped_until_input();
        std::getline(std::cin, line);
        std::cout << stopped / std::chrono::microseconds(1) << std::endl;
    }
    std::quick_exit(0);
}
