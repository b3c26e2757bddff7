//! What each instruction does to the state.

use super::arithmetic::Trust;
use super::state::{Slot, State};
use super::value::{Base, Origin, Pointer, Value};
use super::{Direction, Observer, Tracker};
use crate::types::Reason;
use crate::types::linkage::Word;
use xunwind_debuginfo::dwarf::types::{Anchor, Binding, Holder};
use xunwind_engine::code::Flow;
use xunwind_plugin_api::{Column, Operation, RSome, SCRATCH, Sum};

/// How much of the stack is taken to change, where the size of a write is not known.
const UNKNOWN_EXTENT: u64 = 64;

impl Tracker<'_, '_> {
    pub(super) fn run(&self, state: &mut State, step: usize, observer: &mut Observer<'_>) {
        self.apply_bindings(state, step, observer);
        let instruction = &self.graph.instructions[step].instruction;
        let changes_state = |operation: &_| !matches!(operation, Operation::Branch { .. });
        let is_predicated =
            instruction.conditional && instruction.operations.iter().any(changes_state);
        // The state if the instruction's condition is false.
        let skipped = is_predicated.then(|| state.clone());
        for operation in &instruction.operations {
            self.operate(state, step, operation, observer);
        }
        if state.get(SCRATCH[0]).or(state.get(SCRATCH[1])).is_some() {
            state.keep_registers(|column| !SCRATCH.contains(&column));
        }
        if let Some(skipped) = skipped {
            state.join(&skipped, |_, taken, skipped| self.join(taken, skipped, Origin::Untraced));
        }
    }

    fn operate(
        &self,
        state: &mut State,
        step: usize,
        operation: &Operation,
        observer: &mut Observer<'_>,
    ) {
        let (to, value) = match *operation {
            Operation::Set { to, value } => (to, self.evaluate(state, value)),
            Operation::Combine { to, operator, left, right } => (
                to,
                self.combine(operator, self.read(state, left), self.evaluate(state, right), step),
            ),
            Operation::Clobber { register } => (register, Value::UNKNOWN),
            Operation::Load { to, address, size } => {
                let address = self.evaluate(state, address);
                let slot = address.as_slot().and_then(|place| state.slot(place));
                let restores_return_address =
                    to == RSome(self.binary.abi.return_column) && address.base.is_stack();
                let restores = restores_return_address
                    || slot.is_some_and(|slot| self.is_callers(&slot.value));
                observer.access(step, Direction::Load, || {
                    if restores {
                        return Err(Reason::SavedRegister);
                    }
                    self.resolve(state, step, &address, size)
                });
                let RSome(to) = to else { return };
                let value = if restores {
                    saved_value(state, &address, size)
                } else {
                    self.load(state, step, &address, size)
                };
                (to, value)
            }
            Operation::Store { from, address, size } => {
                let value = from.map_or(Value::UNKNOWN, |from| self.read(state, from));
                let address = self.evaluate(state, address);
                self.store(state, step, &address, size, value, observer);
                return;
            }
            Operation::Call { target } => return self.call(state, step, target.into_option()),
            Operation::Branch { .. } | Operation::Stop | Operation::SystemCall { .. } => return,
            _ => {
                // Nothing is known after an instruction that the plugin cannot describe.
                *state = self.blank_state(step);
                return;
            }
        };
        self.write(state, step, to, value);
    }

    fn read(&self, state: &State, column: Column) -> Value {
        state.get(column).copied().unwrap_or(Value::UNKNOWN)
    }

    fn write(&self, state: &mut State, step: usize, to: Column, mut value: Value) {
        if to == self.binary.abi.sp_column && value.as_slot().is_none() {
            value = Value::exactly(Base::Stack(step as u32), 0);
        }
        // Code reloads its global pointer after calls, from a slot that the linker's stub wrote.
        if let Some((column, address)) = self.binary.global_pointer
            && column == to
            && value.as_number().is_none()
        {
            value = Value::number(address as i64);
        }
        if value.origin == Origin::Untraced {
            (value.origin, value.moved) = (Origin::Instruction(step as u32, to), 0);
            value = self.with_hint(value);
        }
        state.set(to, value);
    }

    fn evaluate(&self, state: &State, sum: Sum) -> Value {
        let base = sum.base.map_or(Value::number(0), |base| self.read(state, base));
        let indexed = sum
            .index
            .map_or(base, |index| self.add(base, self.read(state, index), sum.scale.into()));
        // Only code at a fixed address can have a variable's address for a displacement.
        if self.binary.has_fixed_addresses && sum.offset != 0 {
            return self.add(indexed, Value::number(sum.offset), 1);
        }
        indexed.plus(sum.offset)
    }

    fn load(&self, state: &State, step: usize, address: &Value, size: u16) -> Value {
        let mut value = saved_value(state, address, size);
        if size != u16::from(self.binary.abi.pointer_size()) {
            return value;
        }
        if let Some(word) =
            address.as_number().and_then(|at| self.binary.linkage.word(self.binary.address(at)))
        {
            return match word {
                Word::Number(number) => Value::number(number),
                Word::Import(import, addend) => Value::exactly(Base::Import(import), addend),
                Word::ThreadOffset(offset) => Value::exactly(Base::BlockDistance, offset),
            };
        }
        if let Some(target) =
            self.resolve(state, step, address, size).ok().and_then(|target| target.field.pointee)
        {
            value.pointer = Some(self.refine(value.pointer, Pointer::to(target), Trust::Declared));
        }
        value
    }

    fn store(
        &self,
        state: &mut State,
        step: usize,
        address: &Value,
        size: u16,
        value: Value,
        observer: &mut Observer<'_>,
    ) {
        let saves = address.base.is_stack() && self.is_callers(&value);
        observer.access(step, Direction::Store, || {
            if saves {
                return Err(Reason::SavedRegister);
            }
            self.resolve(state, step, address, size)
        });
        // A value that is stored in a pointer field has that field's type. This is how the result of
        // `malloc` gets one.
        let is_pointer = size == u16::from(self.binary.abi.pointer_size());
        if is_pointer
            && !saves
            && value.pointer.is_none()
            && value.is_any_number()
            && value.origin != Origin::Untraced
            && let Ok(target) = self.resolve(state, step, address, size)
            && let Some(target) = target.field.pointee.filter(|_| target.field.is_unambiguous)
        {
            self.learn(state, &value, Pointer::to(target), observer);
        }
        let Some(place) = address.as_slot() else { return };
        let may_learn_type = is_pointer && value.origin != Origin::Untraced;
        if size != 0 && (may_learn_type || !value.is_any_number()) {
            state.store(Slot { place, size, value });
        } else {
            state.forget(place, if size == 0 { UNKNOWN_EXTENT } else { size.into() });
        }
    }

    fn call(&self, state: &mut State, step: usize, target: Option<Sum>) {
        let abi = self.binary.abi;
        let call = &self.graph.instructions[step];
        let (address, callee) = (call.flow.target(), self.binary.callee(self.function, call));
        let through_pointer =
            || self.types.result_pointee(self.evaluate(state, target?).pointer?.target);
        let mut result = Value {
            pointer: callee.result_pointee.or_else(through_pointer).map(Pointer::to),
            ..Value::UNKNOWN
        };

        let first_argument =
            abi.calls.arguments.first().copied().or(abi.calls.result.into_option());
        let table_entry =
            |column: Option<Column>| Some(self.binary.address(state.get(column?)?.as_number()?));
        if let Some(word) = table_entry(abi.calls.result.into_option())
            .and_then(|at| self.binary.linkage.descriptor_result(at))
        {
            // A descriptor's function changes no other register.
            let value = thread_local(word, Base::BlockDistance);
            if let RSome(to) = abi.calls.result {
                self.write(state, step, to, value);
            }
            return;
        }
        if let Some(word) =
            table_entry(first_argument).and_then(|at| self.binary.linkage.get_addr_result(at))
        {
            result = thread_local(word, Base::Block);
        }

        self.forget_lent_slots(state, step);
        // A compiler that sees the callee may keep values in the registers that it does not use.
        let written = address.and_then(|address| self.binary.registers_written(address));
        state.keep_registers(|column| {
            let is_spared = written
                .is_some_and(|written| column != abi.return_column && !written.contains(&column));
            let survives = self.function.follows_abi && self.binary.survives_calls(column);
            is_spared || survives || column == abi.sp_column
        });
        if let RSome(to) = abi.calls.result
            && state.get(to).is_none()
        {
            self.write(state, step, to, result);
        }
        if abi.calls.arguments.is_empty() {
            // Where arguments are on the stack, some callees pop them.
            self.find_frame(state, step + 1);
        }
    }

    /// A callee may write to whatever it is given the address of.
    fn forget_lent_slots(&self, state: &mut State, step: usize) {
        for &column in &self.binary.abi.calls.arguments {
            let argument = self.read(state, column);
            let Some(place) = argument.as_slot() else { continue };
            let variables = self.bindings_at(step).filter(|binding| binding.is_variable);
            let rest = variables.filter_map(|binding| {
                let inside = self.inside(state, binding, &argument)?;
                Some(binding.bytes.end - inside.offset.first as u64)
            });
            state.forget(place, rest.max().unwrap_or(UNKNOWN_EXTENT));
        }
    }

    /// Gives the registers the types of the variables that the debug information puts in them.
    fn apply_bindings(&self, state: &mut State, step: usize, observer: &mut Observer<'_>) {
        for &n in &self.live[step] {
            let binding = &self.function.bindings[n as usize];
            let declared = Pointer::to(binding.target).plus(binding.offset.wrapping_neg());
            let Holder::Direct(Anchor::Register(column)) = binding.holder else { continue };
            let fresh = Value { origin: Origin::before(step, column), ..Value::UNKNOWN };
            let known = state.get(column).copied().unwrap_or(fresh);
            let is_frame_register = known.base.is_stack()
                && (binding.is_variable || column == self.binary.abi.sp_column);
            if known.pointer == Some(declared) || is_frame_register || self.outlasts_call(n, step) {
                continue;
            }
            let pointer =
                Some(self.refine(known.pointer, declared, self.trust(binding, &known, step)));
            if pointer != known.pointer {
                self.learn(state, &known, declared, observer);
                state.set(column, Value { pointer, ..known });
            }
        }
    }

    /// Where a call is two instructions, compilers end an argument's range only after the second.
    fn outlasts_call(&self, binding: u32, step: usize) -> bool {
        let is_live = |step: usize| self.live.get(step).is_some_and(|live| live.contains(&binding));
        step.checked_sub(1).is_some_and(|before| {
            matches!(self.graph.instructions[before].flow, Flow::Call(_))
                && is_live(before)
                && !is_live(step + 1)
        })
    }

    /// Whether a binding is believed over an unrelated type that the register is known to have.
    fn trust(&self, binding: &Binding, known: &Value, step: usize) -> Trust {
        if self.overrules(binding, known, step) { Trust::Declared } else { Trust::Tracked }
    }

    fn overrules(&self, binding: &Binding, known: &Value, step: usize) -> bool {
        let Some(known) = known.pointer.filter(|known| self.types.get(known.target).is_aggregate())
        else {
            return binding.offset == 0;
        };
        let confirms = |other: &Binding| {
            other.holder == binding.holder && self.types.same(other.target, known.target)
        };
        // A variable that is the register plus an offset may point to anything, such as the end of an
        // array. And GCC may state one register for a variable's whole scope, though other values use
        // that register meanwhile.
        binding.offset == 0 && !binding.fills_scope && !self.bindings_at(step).any(confirms)
    }

    /// Passes what is declared of a value on to its copies, and back to where it was made.
    fn learn(
        &self,
        state: &mut State,
        value: &Value,
        declared: Pointer,
        observer: &mut Observer<'_>,
    ) {
        let at_origin = declared.plus(value.moved.wrapping_neg());
        for copy in state.copies(value.origin) {
            copy.pointer =
                Some(self.refine(copy.pointer, at_origin.plus(copy.moved), Trust::Tracked));
        }
        if value.pointer.is_none_or(|known| self.types.is_raw(known.target))
            && !self.types.is_raw(declared.target)
        {
            observer.hint(self, value.origin, at_origin);
        }
    }

    /// Adds what a later instruction's variable says of a value that has just been made.
    pub(super) fn with_hint(&self, value: Value) -> Value {
        match self.hints.get(&value.origin) {
            Some(&Some(hint)) => Value {
                pointer: Some(self.refine(value.pointer, hint.plus(value.moved), Trust::Tracked)),
                ..value
            },
            _ => value,
        }
    }

    /// Sets the register that the CFA is found from.
    pub(super) fn find_frame(&self, state: &mut State, step: usize) {
        let row = self
            .graph
            .instructions
            .get(step)
            .and_then(|step| self.binary.decoder.cfa(step.address));
        if let Some((column, offset)) = row {
            state.set(column, Value::exactly(Base::Frame, offset.wrapping_neg()));
        }
    }

    /// What is known at an instruction without knowing the way there.
    pub(super) fn blank_state(&self, step: usize) -> State {
        let abi = self.binary.abi;
        let mut state = State::default();
        for column in self.binary.columns() {
            state.set(column, Value { origin: Origin::before(step, column), ..Value::UNKNOWN });
        }
        state.set(abi.sp_column, Value::exactly(Base::stack_before(step), 0));
        if let RSome(locals) = abi.data.thread_locals {
            state.set(locals.pointer_column, Value::exactly(Base::Thread, 0));
        }
        if let Some((column, address)) = self.binary.global_pointer {
            state.set(column, Value::number(address as i64));
        }
        self.find_frame(&mut state, step);
        state
    }

    pub(super) fn entry_state(&self, step: usize) -> State {
        let mut state = self.blank_state(step);
        for column in self.binary.columns() {
            if self.read(&state, column).is_any_number() {
                state.set(
                    column,
                    self.with_hint(Value { origin: Origin::Entry(column), ..Value::UNKNOWN }),
                );
            }
        }
        if let RSome(column) = self.binary.abi.data.entry_address_column {
            state.set(column, Value::number(self.function.entry as i64));
        }
        state
    }
}

fn thread_local(word: Word, base: Base) -> Value {
    match word {
        Word::Import(import, addend) => Value::exactly(Base::Import(import), addend),
        Word::Number(offset) | Word::ThreadOffset(offset) => Value::exactly(base, offset),
    }
}

/// What the function has stored at an address on its stack.
fn saved_value(state: &State, address: &Value, size: u16) -> Value {
    let slot = address.as_slot().and_then(|place| state.slot(place));
    slot.filter(|slot| slot.size == size).map_or(Value::UNKNOWN, |slot| slot.value)
}
