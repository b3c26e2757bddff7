// What libstdc++ and virtual bases keep out of a class's members.
#include <list>

struct Item { long id, cost; };
struct Base { long shared[3]; };
struct Left : virtual Base { long own; };
Left a_left;

extern "C" long node_cost(std::_List_node<Item> *node) { return node->_M_valptr()->cost; }

extern "C" long own(Left *left) { return left->own; }
