//! From an address to the variable or the pointed-to value that it lies in.

use super::Tracker;
use super::state::State;
use super::value::{Base, Offset, Origin, Pointer, Value};
use crate::types::{Reason, Storage};
use std::rc::Rc;
use xunwind_debuginfo::dwarf::types::{Anchor, Binding, Field, Holder, Precision, Space};

/// The most that is subtracted from an index, as `'a'` is from a letter.
const MAX_STEPS_BACK: u64 = 128;

/// What an access reads or writes.
#[derive(Clone)]
pub struct Target {
    pub field: Rc<Field>,
    pub storage: Storage,
}

/// What a pointer may point to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extent {
    OneValue,
    MaybeArray,
}

impl Tracker<'_, '_> {
    /// Asks a declared variable, then the pointer's type, then any variable that aliases the address.
    /// The first of the most precise answers is taken.
    pub(super) fn resolve(
        &self,
        state: &State,
        step: usize,
        address: &Value,
        size: u16,
    ) -> Result<Target, Reason> {
        let storage = match address.base {
            Base::Frame | Base::Stack(_) => Storage::Stack,
            Base::Thread | Base::Block => Storage::ThreadLocal,
            Base::Import(_) => Storage::Global,
            _ if self.is_address(address) => Storage::Global,
            _ => Storage::Indirect,
        };
        let live = || self.bindings_at(step);
        let declared = std::iter::once_with(|| match storage {
            Storage::Stack => self.stack_variable(state, live(), address, size),
            Storage::Indirect => None,
            _ => self.indexed(address, |at| self.variable_at(address.base, at.first), size),
        });
        // On the stack or in static data, an array would have been found as a declared variable, and
        // what lies past the target is another variable.
        let may_be_array = storage == Storage::Indirect || address.offset.stride != 0;
        let extent = if may_be_array { Extent::MaybeArray } else { Extent::OneValue };
        let pointer = address
            .pointer
            .filter(|&pointer| !live().any(|binding| self.is_past_header(state, binding, pointer)));
        let pointed = pointer.into_iter().map(|pointer| self.pointed(pointer, size, extent));
        let aliased =
            live().map(|binding| self.describe(self.inside(state, binding, address)?, size));
        let mut best: Option<Rc<Field>> = None;
        for field in declared.chain(pointed).chain(aliased).flatten() {
            let field = match best {
                Some(best) if best.precision >= field.precision => best,
                _ => field,
            };
            if field.precision == Precision::Member {
                return Ok(Target { field, storage });
            }
            best = Some(field);
        }
        let field = best.or_else(|| self.out_of_scope(state, address, size));
        field.map(|field| Target { field, storage }).ok_or(match (storage, address.pointer) {
            (Storage::Stack, _) => Reason::UnnamedStackSlot,
            (Storage::Global | Storage::ThreadLocal, _) => Reason::UnnamedGlobal,
            (_, Some(pointer)) if self.types.is_raw(pointer.target) => Reason::UntypedPointer,
            (_, Some(_)) => Reason::OutsideType,
            (_, None) => Reason::UntracedPointer,
        })
    }

    /// The field at an offset into a value, which must lie inside it.
    pub(super) fn describe(&self, at: Pointer, size: u16) -> Option<Rc<Field>> {
        let find =
            || self.types.field(at.target, at.offset.first, at.offset.stride, size).map(Rc::new);
        self.fields.borrow_mut().entry((at, size)).or_insert_with(find).clone()
    }

    /// The field that an address with an index falls on. The compiler folds the constant of `b[i - 2]`
    /// into the address, which then lies before `b`, perhaps in another array. So the answer is `None`
    /// if a few strides further on lies another field that could as well be meant.
    fn indexed(
        &self,
        address: &Value,
        locate: impl Fn(Offset) -> Option<Pointer>,
        size: u16,
    ) -> Option<Rc<Field>> {
        let Offset { stride, .. } = address.offset;
        let field = |at: Offset| {
            let Pointer { target, offset } = locate(at)?;
            self.describe(Pointer { target, offset: Offset { stride, ..offset } }, size)
        };
        let here = field(address.offset);
        if stride == 0 {
            return here;
        }
        let stepped = |steps: u64| field(address.offset.plus(steps.wrapping_mul(stride) as i64));
        let Some(here) = here else {
            // In an array of structs, the stride may be only a factor of their size, if the tracker has
            // missed a part of the multiplication. One stride on is then the wrong field.
            let is_in_array = locate(address.offset).is_some_and(|at| {
                self.types.element(at.target) != at.target
                    && self.types.get(self.types.element(at.target)).is_aggregate()
            });
            return stepped(1).filter(|_| !is_in_array);
        };
        let has_owner = |next: &Field| self.types.same(here.owner, next.owner);
        let is_in_owner =
            stepped(1).is_none_or(|next| has_owner(&next) && here.offset <= next.offset);
        let mut rivals = (1..=(here.skipped / stride).min(MAX_STEPS_BACK)).filter_map(stepped);
        (is_in_owner && rivals.all(|next| has_owner(&next) && here.is_like(&next))).then_some(here)
    }

    /// A pointer may step through an array of its targets. But an offset outside the target may as
    /// well come from a cast to a type that holds it, or reach for data that follows it.
    fn pointed(&self, pointer: Pointer, size: u16, extent: Extent) -> Option<Rc<Field>> {
        let target = self.types.get(pointer.target);
        let Offset { first, stride } = pointer.offset;
        if self.types.is_raw(pointer.target) && (size > 1 || stride > 1) {
            return None;
        }
        let is_stepped = stride.is_multiple_of(target.size) || !target.is_aggregate();
        let length = i64::try_from(target.size).ok().filter(|&length| length > 0 && is_stepped);
        let Some(length) = length.filter(|_| !self.types.is_open_ended(pointer.target)) else {
            let locate = |offset| Some(Pointer { offset, ..pointer });
            return self.indexed(&Value::at(Base::Zero, pointer.offset), locate, size);
        };
        let field =
            self.describe(Pointer::to(pointer.target).plus(first.rem_euclid(length)), size)?;
        let is_element = stride != 0 && (target.is_aggregate() || stride <= 64 * target.size);
        let is_sure = (0..length).contains(&first)
            || is_element
            || (extent == Extent::MaybeArray
                && field.is_aligned
                && !self.types.is_embedded(self.function, pointer.target));
        is_sure.then_some(field)
    }

    /// Whether the pointer has left its target for data of another type, which a binding says follows.
    fn is_past_header(&self, state: &State, binding: &Binding, pointer: Pointer) -> bool {
        let length = self.types.get(pointer.target).size as i64;
        let follows = |start: Pointer| {
            start == Pointer::to(pointer.target).plus(length)
                && !self.encloses(start, Pointer::to(binding.target))
        };
        pointer.offset.first >= length
            && binding.offset != 0
            && !self.types.is_open_ended(pointer.target)
            && self.start_of(state, binding).and_then(|start| start.pointer).is_some_and(follows)
    }

    /// The global or thread-local variable at an address, and the offset into it.
    pub(super) fn variable_at(&self, base: Base, offset: i64) -> Option<Pointer> {
        let linkage = &self.binary.linkage;
        let within = |space, offset| {
            self.binary.variable_at(Some(self.function), space, self.binary.address(offset))
        };
        let (target, offset) = match base {
            Base::Zero | Base::Image => within(Space::File, offset)?,
            Base::Thread => {
                within(Space::ThreadBlock, offset.wrapping_sub(linkage.block_distance()?))?
            }
            Base::Block => within(Space::ThreadBlock, offset)?,
            Base::Import(import) => {
                (self.types.declared_variable(self.function, linkage.import_name(import))?, offset)
            }
            _ => return None,
        };
        Some(Pointer { target, offset: Offset::exactly(offset) })
    }

    /// An address in a variable, as a pointer into that variable or into an element of it.
    pub(super) fn global_pointer(&self, value: &Value) -> Option<Pointer> {
        let is_known = value.base != Base::Zero || self.is_address(value);
        if !is_known {
            return None;
        }
        let variable = self.variable_at(value.base, value.offset.first)?;
        let target = self.types.element(variable.target);
        let first = variable.offset.first.checked_rem(self.types.get(target).size as i64)?;
        Some(Pointer { target, offset: Offset { first, ..value.offset } })
    }

    /// The outermost of the variables that hold an address on the stack.
    pub(super) fn stack_variable<'c>(
        &self,
        state: &State,
        bindings: impl Iterator<Item = &'c Binding> + Clone,
        address: &Value,
        size: u16,
    ) -> Option<Rc<Field>> {
        let locate = |offset| {
            let variables = bindings.clone().filter(|binding| binding.is_variable);
            let holding = variables.filter_map(|binding| {
                self.inside(state, binding, &Value::at(address.base, offset))
            });
            holding.max_by_key(|pointer| self.types.get(pointer.target).size)
        };
        self.indexed(address, locate, size)
    }

    /// Compilers move instructions out of their variable's scope. A slot that only ever holds one
    /// type is still taken for it.
    fn out_of_scope(&self, state: &State, address: &Value, size: u16) -> Option<Rc<Field>> {
        if !address.base.is_stack() {
            return None;
        }
        let mut fields = self.on_stack.iter().filter_map(|&binding| {
            self.stack_variable(state, [binding].into_iter(), address, size)
        });
        let first = fields.next()?;
        let agrees = |other: Rc<Field>| {
            self.types.same(other.owner, first.owner) && other.offset == first.offset
        };
        (first.is_aligned && fields.all(agrees)).then_some(first)
    }

    /// Where `address` lies in the value that a binding describes, if it lies in it.
    pub(super) fn inside(
        &self,
        state: &State,
        binding: &Binding,
        address: &Value,
    ) -> Option<Pointer> {
        let offset = address.past(&self.start_of(state, binding)?)?;
        let inside = u64::try_from(offset.first).is_ok_and(|first| binding.bytes.contains(&first));
        inside.then_some(Pointer { target: binding.target, offset })
    }

    /// The address of the value that a binding describes.
    fn start_of(&self, state: &State, binding: &Binding) -> Option<Value> {
        let anchor = |anchor| match anchor {
            Anchor::Cfa => Some(Value::exactly(Base::Frame, 0)),
            Anchor::Register(column) => state.get(column).copied(),
        };
        let held = match binding.holder {
            Holder::Direct(place) => anchor(place)?,
            Holder::Slot(place, offset) => {
                state.slot(anchor(place)?.plus(offset).as_slot()?)?.value
            }
        };
        Some(held.plus(binding.offset))
    }

    /// Whether a value is what the caller left in a register that it expects back.
    pub(super) fn is_callers(&self, value: &Value) -> bool {
        let abi = self.binary.abi;
        let is_preserved =
            |column| column == abi.return_column || abi.calls.preserved.contains(&column);
        value.moved == 0 && matches!(value.origin, Origin::Entry(column) if is_preserved(column))
    }
}
