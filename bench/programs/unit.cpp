// A request handler in everyday C++: containers, strings, regular expressions and a recursive
// evaluator, so that stacks are varied, deep and heavily inlined.
#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <queue>
#include <random>
#include <regex>
#include <set>
#include <sstream>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

void add_unit(unsigned long (*unit)(unsigned long seed));

namespace shop {

using Random = std::mt19937_64;

struct Order {
    std::string customer;
    std::vector<std::pair<int, double>> lines;

    double total() const {
        return std::accumulate(lines.begin(), lines.end(), 0.0, [](double sum, const auto &line) {
            return sum + line.first * line.second;
        });
    }
};

std::vector<Order> make_orders(Random &random, size_t count) {
    std::vector<Order> orders;
    std::lognormal_distribution<double> price(2, 1);
    std::generate_n(std::back_inserter(orders), count, [&] {
        Order order{"customer-number-" + std::to_string(random() % 500), {}};
        for (size_t n = random() % 6; n < 6; n++)
            order.lines.emplace_back(int(random() % 9), price(random));
        return order;
    });
    return orders;
}

template <class Map> size_t rank_customers(const std::vector<Order> &orders) {
    Map totals;
    for (const auto &order : orders) totals[order.customer] += order.total();
    std::vector<std::pair<std::string, double>> ranked(totals.begin(), totals.end());
    std::stable_sort(ranked.begin(), ranked.end(), [](const auto &a, const auto &b) {
        return std::tie(a.second, a.first) > std::tie(b.second, b.first);
    });
    return ranked.front().first.size();
}

size_t audit(const std::vector<Order> &orders) {
    static const std::regex pattern(R"(([a-z]+)-number-(\d+) owes (\d+)\.?(\d*))");
    std::set<std::string> seen;
    for (size_t n = 0; n < orders.size(); n += 8) {
        std::ostringstream line;
        line << orders[n].customer << " owes " << orders[n].total();
        std::smatch match;
        const auto text = line.str();
        if (std::regex_search(text, match, pattern)) seen.insert(match[2]);
    }
    return seen.size();
}

struct Expression;
using Child = std::unique_ptr<Expression>;
template <class Operation> struct Binary { Child left, right; };
struct Expression {
    std::variant<unsigned long, Binary<std::plus<>>, Binary<std::multiplies<>>> node;
};

Child grow(Random &random, int depth) {
    auto child = [&] { return grow(random, depth - 1 - int(random() % 3)); };
    auto made = std::make_unique<Expression>();
    if (depth <= 0) made->node = random();
    else if (depth % 2) made->node = Binary<std::plus<>>{child(), child()};
    else made->node = Binary<std::multiplies<>>{child(), child()};
    return made;
}

struct Evaluate {
    unsigned long operator()(unsigned long number) const { return number; }
    template <class Operation> unsigned long operator()(const Binary<Operation> &both) const {
        return Operation()(std::visit(*this, both.left->node), std::visit(*this, both.right->node));
    }
};

size_t route(Random &random, int towns) {
    using Step = std::pair<size_t, int>;
    std::multimap<int, Step> roads;
    for (int n = 0; n < 4 * towns; n++)
        roads.emplace(n % towns, Step{random() % 100, int(random() % towns)});
    std::unordered_map<int, size_t> distance;
    std::priority_queue<Step, std::deque<Step>, std::greater<>> open;
    for (open.emplace(0, 0); !open.empty();) {
        const auto [so_far, town] = open.top();
        open.pop();
        if (!distance.emplace(town, so_far).second) continue;
        for (auto [road, end] = roads.equal_range(town); road != end; ++road)
            open.emplace(so_far + road->second.first, road->second.second);
    }
    return distance.size();
}

unsigned long handle(unsigned long seed) {
    Random random(seed);
    auto orders = make_orders(random, 2000);
    const std::function<unsigned long()> stages[] = {
        [&] { return rank_customers<std::map<std::string, double>>(orders); },
        [&] { return rank_customers<std::unordered_map<std::string, double>>(orders); },
        [&] {
            std::sort(orders.begin(), orders.end(),
                      [](const Order &a, const Order &b) { return a.total() < b.total(); });
            return audit(orders);
        },
        [&] { return std::visit(Evaluate{}, grow(random, 20)->node); },
        [&] { return route(random, 800); },
    };
    return std::accumulate(std::begin(stages), std::end(stages), 0ul,
                           [](unsigned long sum, const auto &stage) { return sum + stage(); });
}

// A unit announces itself, so one object file can be linked many times over.
const bool added = (add_unit(handle), true);

}  // namespace shop
