// Crashes with variables of many types alive.
#include <string>
#include <vector>

static void keep(const void *value) { __asm__ volatile("" : : "r"(value) : "memory"); }

enum Colour { RED, GREEN };
struct Pair {
    int first;
    signed low : 5;
};

static volatile int one = 1;
static volatile double result;
static char *volatile nowhere;

// It is small enough for GCC to see which registers it leaves alone.
__attribute__((noinline)) static void own_store() { *nowhere = 1; }

__attribute__((noinline)) static void own_scalars(int count, double ratio)
{
    own_store();
    result = ratio * count;
}

int main()
{
    std::string title = "a long title with \x1b[2J in it";
    std::vector<int> rows = {3, 1, 4};
    Colour colour = GREEN;
    Pair pair = {7, -3};
    keep(&title), keep(&rows), keep(&colour), keep(&pair);
    own_scalars(one * 42, one * 2.5);
    keep(&title), keep(&rows), keep(&colour), keep(&pair);
}
