// Classes, bases, templates and references. It needs no C++ library.
#include "harness.h"

inline void *operator new(size_t, void *place) { return place; }
extern "C" void __cxa_pure_virtual() {}

namespace geo {

struct Point { long x, y; };

class Shape {
public:
	virtual long area() const = 0;
	Point origin;
};

class Named {
public:
	const char *name;
	long uses;
};

class Circle : public Shape, public Named {
public:
	APART long area() const override { return 3 * radius * radius; }
	long radius;
};

template <class T> class Handle {
public:
	T *operator->() const { return target; }
	T *target;
};

template <class T> class Stack {
public:
	struct Cursor { T *at; };
	void push(const T &item) { items[count++] = item; }
	T *items;
	long count;
};

APART long first_base(const Circle &circle) { return circle.origin.y; }
APART long second_base(Circle *circle) { return circle->uses++; }
APART long virtual_call(const Shape *shape) { return shape->area() + 1; }
APART long through_handle(Handle<Circle> handle) { return handle->radius; }
APART void pushed(Stack<Point> &stack, long n) { stack.push({ n, n }); }
APART long member_class(Stack<Point>::Cursor *cursor) { return cursor->at->y; }

}

long workload()
{
	using namespace geo;
	part("class geo::Circle", 0, "class geo::Shape", sizeof(Shape), 1);
	part("class geo::Circle", sizeof(Shape), "class geo::Named", sizeof(Named), 1);
	part("class geo::Shape", sizeof(void *), "struct geo::Point", sizeof(Point), 1);
	Circle *circle = new (NEW(class geo::Circle, 1)) Circle;
	auto *stack = NEW(class geo::Stack<geo::Point>, 1);
	auto *cursor = NEW(struct geo::Stack<geo::Point>::Cursor, 1);
	cursor->at = stack->items = NEW(struct geo::Point, 4);
	pushed(*stack, 1), pushed(*stack, 2);
	return first_base(*circle) + second_base(circle) + virtual_call(circle) + through_handle({ circle }) + member_class(cursor);
}
