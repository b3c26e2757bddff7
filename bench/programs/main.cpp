// usage: program THREADS CPU_MILLISECONDS
// Runs the linked units until the process has used that much processor time.
#include <atomic>
#include <cstdlib>
#include <ctime>
#include <thread>
#include <vector>

using Unit = unsigned long (*)(unsigned long seed);

static std::vector<Unit> &units() {
    static std::vector<Unit> all;
    return all;
}

void add_unit(Unit unit) { units().push_back(unit); }

static std::atomic<unsigned long> total;

static void work(unsigned long seed, long milliseconds) {
    // As in a real program, most of a large binary never runs.
    for (size_t round = 0; std::clock() / (CLOCKS_PER_SEC / 1000) < milliseconds; round++)
        total += units()[round * 4 % units().size()](seed + round);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    std::vector<std::thread> threads;
    for (long n = 0; n < std::atol(argv[1]); n++)
        threads.emplace_back(work, n << 24, std::atol(argv[2]));
    for (auto &thread : threads) thread.join();
}
