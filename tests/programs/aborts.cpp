// aborts MODE: ends in the way that MODE names.
#include <cassert>
#include <cstdlib>
#include <exception>
#include <stdexcept>
#include <string>

__attribute__((noipa)) static void own_throw() { throw std::out_of_range("no row\x1b[2J 7"); }

__attribute__((noipa)) static void own_promise() noexcept
{
    // cppcheck-suppress throwInNoexceptFunction
    own_throw();
}

int main(int argc, char **argv)
{
    const std::string mode = argv[argc - 1];
    assert(mode != "assert");
    if (mode == "throw")
        own_throw();
    if (mode == "long")
        throw std::logic_error(std::string(5000, 'x'));
    if (mode == "noexcept")
        own_promise();
    if (mode == "handled") {
        try {
            own_throw();
        } catch (...) {
        }
        std::terminate();
    }
    std::abort();
}
