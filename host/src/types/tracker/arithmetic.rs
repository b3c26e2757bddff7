//! Computing with what is known of values.

use super::Tracker;
use super::value::{Base, Offset, Origin, Pointer, Value};
use xunwind_plugin_api::Operator;

/// Which type a pointer takes when the two that it is given are unrelated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    /// The one that the tracker has followed to here.
    Tracked,
    /// The one that the debug information declares.
    Declared,
}

impl Tracker<'_, '_> {
    /// `left + right * scale`.
    pub(super) fn add(&self, left: Value, right: Value, scale: i64) -> Value {
        match (left.as_number(), right.as_number()) {
            (_, Some(number)) if !self.indexes_from(&right, &left) => {
                left.plus(number.wrapping_mul(scale))
            }
            (Some(number), _) if scale == 1 && !self.indexes_from(&left, &right) => {
                right.plus(number)
            }
            _ if scale == 1 => self.sum(left, right),
            _ if scale == -1 && (right.pointer.is_some() || right.base != Base::Zero) => {
                self.difference(left, right)
            }
            _ if right.base == Base::Zero => self.sum(left, right.times(scale)),
            _ => Value::UNKNOWN,
        }
    }

    /// Whether a constant is an address to which `other` is an index, not the other way round.
    fn indexes_from(&self, constant: &Value, other: &Value) -> bool {
        let is_index = other.base == Base::Zero && other.pointer.is_none();
        is_index
            && (constant.pointer.is_some() || other.offset.stride != 0 && self.is_address(constant))
    }

    pub(super) fn is_address(&self, value: &Value) -> bool {
        value.base == Base::Image
            || value
                .as_number()
                .is_some_and(|number| self.binary.is_near_data(self.binary.address(number)))
    }

    fn sum(&self, left: Value, right: Value) -> Value {
        let is_index = |value: &Value| {
            value.base == Base::Zero && value.pointer.is_none() && !self.is_address(value)
        };
        // Added to a pointer, what looked like an address was only a large number.
        let is_offset = |value: &Value, other: &Value| {
            value.base == Base::Image
                && value.pointer.is_none()
                && (other.pointer.is_some() || other.base > Base::Image)
        };
        let (start, index) = match (left.base, right.base) {
            (Base::Thread, Base::BlockDistance) | (Base::BlockDistance, Base::Thread) => {
                return Value::at(Base::Block, left.offset.sum(right.offset));
            }
            (Base::Thread, import @ Base::Import(_)) | (import @ Base::Import(_), Base::Thread) => {
                return Value::at(import, left.offset.sum(right.offset));
            }
            _ if is_index(&left) && is_index(&right) => return left.sum_of_numbers(&right),
            _ if is_index(&right) || is_offset(&right, &left) => (left, right),
            _ if is_index(&left) || is_offset(&left, &right) => (right, left),
            _ => return Value::UNKNOWN,
        };
        let offset = start.offset.sum(index.offset);
        let base =
            if self.is_address(&start) && offset.stride != 0 { Base::Image } else { start.base };
        let pointer = start
            .pointer
            .map(|pointer| Pointer { offset: pointer.offset.sum(index.offset), ..pointer });
        Value { pointer, ..Value::at(base, offset).clamped() }
    }

    /// The distance between two pointers is a whole number of their elements.
    fn difference(&self, left: Value, right: Value) -> Value {
        let elements = || {
            let (to, from) = left.pointer.zip(right.pointer)?;
            let stride = self.types.get(to.target).size;
            let distance = to.offset.sum(from.offset.times(-1)).sum(Offset { first: 0, stride });
            (stride != 0 && self.types.same(to.target, from.target)).then_some(distance)
        };
        left.past(&right)
            .or_else(elements)
            .map_or(Value::UNKNOWN, |offset| Value::at(Base::Zero, offset).clamped())
    }

    /// `step` is the index of the instruction.
    pub(super) fn combine(
        &self,
        operator: Operator,
        left: Value,
        right: Value,
        step: usize,
    ) -> Value {
        let (value, constant) = match (left.as_number(), right.as_number()) {
            _ if operator == Operator::EITHER => return self.join(&left, &right, Origin::Untraced),
            (_, Some(constant)) => (left, constant),
            (Some(constant), _) => (right, constant),
            _ => return Value::UNKNOWN,
        };
        let zero_bits = if value.base == Base::Zero { value.offset.zero_bits() } else { 0 };
        match (operator, value.as_number()) {
            (Operator::MULTIPLY, _) if value.base == Base::Zero => value.times(constant),
            (Operator::AND, Some(number)) => Value::number(number & constant),
            (Operator::OR, Some(number)) => Value::number(number | constant),
            (Operator::XOR, Some(number)) => Value::number(number ^ constant),
            (Operator::AND, _) if value.base.is_stack() && constant < 0 => {
                Value::exactly(Base::Stack(step as u32), 0)
            }
            (Operator::AND, _) => {
                // Clearing the lowest bits of a pointer strips a tag. More would leave its target.
                let is_tag = |pointer: &Pointer| {
                    (-8..0).contains(&constant) && pointer.offset.zero_bits() >= 3
                };
                Value {
                    pointer: value.pointer.filter(is_tag),
                    ..Value::aligned(zero_bits.max(constant.trailing_zeros()))
                }
            }
            // Compilers add with `or` where they know the bits to be clear.
            (Operator::OR, _) if self.has_clear_bits(&value, constant) => value.plus(constant),
            _ => Value::UNKNOWN,
        }
    }

    fn has_clear_bits(&self, value: &Value, bits: i64) -> bool {
        // Where the stack or a variable is less aligned than this, no compiler would use `or`.
        const ALIGNMENT: u64 = 64;
        let stride = value.offset.stride | if value.base == Base::Zero { 0 } else { ALIGNMENT };
        bits >= 0 && bits >> stride.trailing_zeros().min(63) == 0 && value.offset.first & bits == 0
    }

    /// What is known of a value that is one or the other. It gets `origin` unless they share one.
    pub(super) fn join(&self, one: &Value, other: &Value, origin: Origin) -> Value {
        let is_null = |value: &Value| value.as_number() == Some(0);
        let mut joined = match (one.base, other.base) {
            _ if self.is_address(one) && self.is_address(other) => self.join_addresses(one, other),
            (Base::Zero, Base::Zero) if self.is_address(one) && is_null(other) => *one,
            (Base::Zero, Base::Zero) if is_null(one) && self.is_address(other) => *other,
            (base, same) if base == same => {
                Value::at(base, one.offset.join(other.offset)).clamped()
            }
            _ if is_null(other) => *one,
            _ if is_null(one) => *other,
            _ => Value::UNKNOWN,
        };
        let as_pointer = |value: &Value| value.pointer.or_else(|| self.global_pointer(value));
        joined.pointer = match (one.pointer, other.pointer) {
            (None, None) if !joined.is_any_number() => None,
            (pointer, _) if is_null(other) => pointer,
            (_, pointer) if is_null(one) => pointer,
            _ => as_pointer(one).and_then(|one| self.join_pointers(one, as_pointer(other)?)),
        };
        joined.multiple = one.multiple.filter(|_| one.multiple == other.multiple);
        let is_same = (one.origin, one.moved) == (other.origin, other.moved);
        (joined.origin, joined.moved) = if is_same { (one.origin, one.moved) } else { (origin, 0) };
        joined
    }

    /// Two addresses in one variable are taken for a loop over its elements. Addresses in two
    /// variables have nothing in common.
    fn join_addresses(&self, one: &Value, other: &Value) -> Value {
        let offset = one.offset.join(other.offset);
        let [first, second] = [one, other].map(|value| self.binary.address(value.offset.first));
        let holds_both = |address: u64| {
            self.variable_at(Base::Image, address as i64).is_some_and(|variable| {
                let size = self.types.get(variable.target).size;
                let start = address.wrapping_sub(variable.offset.first as u64);
                // Either may stand one step outside, before or after the loop's accesses.
                let is_array = size >= offset.stride.saturating_mul(2);
                let distances = [first, second].map(|address| address.wrapping_sub(start));
                is_array
                    && distances.iter().all(|distance| {
                        distance.wrapping_add(offset.stride)
                            <= size.saturating_add(2 * offset.stride)
                    })
            })
        };
        match offset.exact() {
            Some(address) => Value::number(address),
            None if first == second || holds_both(second) || holds_both(first) => {
                Value::at(Base::Image, offset)
            }
            None => Value::UNKNOWN,
        }
    }

    fn join_pointers(&self, one: Pointer, other: Pointer) -> Option<Pointer> {
        if self.types.same(one.target, other.target) {
            return Some(Pointer { offset: one.offset.join(other.offset), ..one });
        }
        // Where one type is part of the other, only the part is sure.
        [(one, other), (other, one)].into_iter().find_map(|(outer, inner)| {
            let stride = Offset { first: 0, stride: outer.offset.stride };
            let is_whole = outer.offset.stride.is_multiple_of(self.types.get(outer.target).size);
            let offset = if is_whole { inner.offset } else { inner.offset.sum(stride) };
            self.encloses(outer, inner).then_some(Pointer { offset, ..inner })
        })
    }

    /// Whether two views of one address agree that `inner`'s target is part of `outer`'s.
    pub(super) fn encloses(&self, outer: Pointer, inner: Pointer) -> bool {
        let offset = outer.offset.first.wrapping_sub(inner.offset.first);
        let holds = || self.types.holds(outer.target, offset, inner.target);
        let mut known = self.enclosures.borrow_mut();
        *known.entry((outer.target, offset, inner.target)).or_insert_with(holds)
    }

    /// What a pointer is, once the debug information has said `declared` of it.
    pub(super) fn refine(
        &self,
        known: Option<Pointer>,
        declared: Pointer,
        trust: Trust,
    ) -> Pointer {
        let Some(known) = known else { return declared };
        let size = self.types.get(known.target).size;
        let is_whole = known.offset.stride.is_multiple_of(size);
        if self.types.same(known.target, declared.target) {
            // A stride stays, as the sign that this is an element of an array.
            let stepped = known.offset.join(declared.offset).stride;
            let stride = if stepped.is_multiple_of(size) { stepped } else { 0 };
            return Pointer { offset: Offset { stride, ..declared.offset }, ..known };
        }
        if self.encloses(known, declared) {
            let is_sure =
                is_whole && (known.offset.first as u64) < size || self.describe(known, 0).is_some();
            return if is_sure || trust == Trust::Tracked { known } else { declared };
        }
        let says_more = self.encloses(declared, known) || self.types.is_raw(known.target);
        let says_less = self.types.is_raw(declared.target);
        if !says_less && (says_more || trust == Trust::Declared) { declared } else { known }
    }
}
