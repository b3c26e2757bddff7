// One file of the parallel build. Nested templates give the compiler deep stacks.
#include <map>
#include <vector>

template <int N> struct Nest {
    static long sum(std::map<int, std::vector<long>> &table) {
        table[N].push_back(N);
        return table.size() + Nest<N - 1>::sum(table);
    }
};

template <> struct Nest<0> {
    static long sum(std::map<int, std::vector<long>> &) { return 0; }
};

long job(std::map<int, std::vector<long>> &table) { return Nest<DEPTH>::sum(table); }
