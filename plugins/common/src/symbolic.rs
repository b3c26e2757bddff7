//! Symbolic execution of operations. Each value is a base, such as what a register held when the run
//! started, plus a constant.

use crate::Program;
use crate::bits::sign_extend;
use xunwind_plugin_api::{
    Column, Instruction, Operation, Operator, RNone, RSome, SCRATCH, Sum, Value,
};

/// Columns from this one up are not followed. It covers powerpc's link and count registers.
const REAL_COLUMNS: usize = 68;
const COLUMNS: usize = REAL_COLUMNS + SCRATCH.len();
/// The most stack slots that a state remembers.
const MAX_SLOTS: usize = 96;
/// How many bytes may separate a literal from the instruction that loads it.
const LITERAL_REACH: u64 = 0x1008;

/// What a [`Term`] is counted from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    /// Nothing is known.
    Unknown,
    /// The term is a number.
    Zero,
    /// A register's value at the start.
    Initial(Column),
    /// The word that stood, at the start, this far from a register's initial value.
    Loaded(Column, i32),
    /// The word at a fixed address in the binary, such as a GOT slot.
    Global(u32),
    /// The stack pointer, after the instruction at this address moved it by an unknown amount.
    Moved(u32),
    /// What a call left in the link register. Code that saves it or returns to it is another
    /// function's, reached past a call that does not come back.
    LinkAfterCall,
    /// The address of some other function.
    Elsewhere,
}

/// A base plus a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    pub base: Base,
    pub offset: i64,
}

impl Term {
    pub const UNKNOWN: Self = Self::of(Base::Unknown);

    pub const fn of(base: Base) -> Self {
        Self { base, offset: 0 }
    }

    pub const fn number(offset: i64) -> Self {
        Self { base: Base::Zero, offset }
    }

    pub fn plus(self, amount: i64) -> Self {
        if self.is_known() {
            Self { offset: self.offset.wrapping_add(amount), ..self }
        } else {
            self
        }
    }

    pub fn is_known(self) -> bool {
        self.base != Base::Unknown
    }

    pub fn as_number(self) -> Option<i64> {
        (self.base == Base::Zero).then_some(self.offset)
    }

    /// How far this lies above `other`, if they share a base.
    pub fn above(self, other: Self) -> Option<i64> {
        (self.is_known() && self.base == other.base).then(|| self.offset.wrapping_sub(other.offset))
    }

    /// How a rule computes this from the registers and the stack at the start.
    pub fn as_value(self) -> Option<Value> {
        let base = match self.base {
            Base::Initial(column) => Value::register(column),
            Base::Loaded(column, offset) => Value::register(column).plus(offset.into()).load(),
            _ => return None,
        };
        Some(base.plus(self.offset))
    }
}

/// Where execution goes after an instruction's operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Call(Term),
    Jump(Term),
    SystemCall(Term),
    Stop,
}

/// A word of the stack that the run has written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub address: Term,
    pub value: Term,
}

/// The registers and the stack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    /// Boxed, because a state is moved far more often than it is copied.
    registers: Box<[Term; COLUMNS]>,
    pub slots: Vec<Slot>,
}

impl State {
    /// Every register holds its initial value.
    pub fn new() -> Self {
        let registers = std::array::from_fn(|column| Term::of(Base::Initial(column as Column)));
        Self { registers: Box::new(registers), slots: Vec::new() }
    }

    pub fn get(&self, column: Column) -> Term {
        self.registers.get(index_of(column)).copied().unwrap_or(Term::UNKNOWN)
    }

    pub fn set(&mut self, column: Column, value: Term) {
        if let Some(register) = self.registers.get_mut(index_of(column)) {
            *register = value;
        }
    }

    pub fn registers(&self) -> impl Iterator<Item = (Column, Term)> {
        (0..).zip(self.registers[..REAL_COLUMNS].iter().copied())
    }

    pub fn evaluate(&self, program: &Program<'_, '_>, sum: Sum) -> Term {
        let base = sum.base.map_or(Term::number(0), |column| self.get(column));
        let index = sum.index.map_or(Term::number(0), |column| self.get(column));
        let total = match (base.as_number(), index.as_number(), sum.scale) {
            (_, Some(index), scale) => base.plus(index.wrapping_mul(scale.into())),
            (Some(base), None, 1) => index.plus(base),
            (None, None, -1) => base.above(index).map_or(Term::UNKNOWN, Term::number),
            _ => Term::UNKNOWN,
        };
        wrap(program, total.plus(sum.offset))
    }

    /// Runs the operations of the instruction at `address`. A call's effects are left to
    /// [`Self::return_from_call`], since a delay slot comes first.
    pub fn run(&mut self, program: &Program<'_, '_>, address: u64, code: &Instruction) -> Flow {
        let mut flow = Flow::Next;
        let mut last_load = Term::UNKNOWN;
        for operation in &code.operations {
            match *operation {
                Operation::Set { to, value } => self.set(to, self.evaluate(program, value)),
                Operation::Combine { to, operator, left, right } => {
                    let value = combine(operator, self.get(left), self.evaluate(program, right));
                    self.set(to, wrap(program, value));
                }
                Operation::Clobber { register } => self.set(register, Term::UNKNOWN),
                Operation::Load { to, address: from, size } => {
                    last_load = self.load(program, address, from, size);
                    if let RSome(to) = to {
                        self.set(to, last_load);
                    }
                }
                Operation::Store { from, address, size } => {
                    let value = from.map_or(Term::UNKNOWN, |column| self.get(column));
                    self.store(program, self.evaluate(program, address), value, size);
                }
                Operation::Call { target } => {
                    flow = Flow::Call(target.map_or(last_load, |sum| self.evaluate(program, sum)));
                }
                Operation::Branch { target } => {
                    flow = Flow::Jump(target.map_or(last_load, |sum| self.target(program, sum)));
                }
                Operation::SystemCall { number } => {
                    flow = Flow::SystemCall(self.evaluate(program, number));
                }
                _ => return Flow::Stop,
            }
            if !self.get(program.abi.sp_column).is_known() {
                self.move_stack(program, address);
            }
        }
        flow
    }

    /// Where a jump goes. One through the tail-call register is known to leave the function.
    fn target(&self, program: &Program<'_, '_>, sum: Sum) -> Term {
        let target = self.evaluate(program, sum);
        let leaves = sum.base.is_some() && sum.base.into_option() == program.set.tail_call_register;
        let is_link = target == self.get(program.abi.return_column) && target.is_known();
        if leaves && !is_link && !matches!(target.base, Base::Global(_)) {
            return Term::of(Base::Elsewhere);
        }
        target
    }

    /// Gives the stack pointer a new base, so that what is pushed from here on can be followed.
    pub fn move_stack(&mut self, program: &Program<'_, '_>, address: u64) {
        let base = Base::Moved(address as u32);
        // In a loop, terms that already have this base are left over from the previous iteration.
        self.slots.retain(|slot| slot.address.base != base && slot.value.base != base);
        for term in self.registers.iter_mut() {
            if term.base == base {
                *term = Term::UNKNOWN;
            }
        }
        self.set(program.abi.sp_column, Term::of(base));
    }

    /// Forgets the registers that a callee need not preserve. Unchanged copies of initial values
    /// stay: code that reads one after a call knows that its callee leaves it alone, as around a
    /// thunk that fetches the program counter.
    pub fn return_from_call(&mut self, program: &Program<'_, '_>) {
        let abi = program.abi;
        for (column, term) in (0..).zip(self.registers.iter_mut()) {
            let stays = match *term {
                Term { base: Base::Unknown, .. } => true,
                Term { base: Base::Initial(of), offset: 0 } if of != abi.sp_column => {
                    abi.calls.result != RSome(column)
                }
                _ => false,
            };
            if !stays && column != abi.sp_column && !abi.calls.preserved.contains(&column) {
                *term = Term::UNKNOWN;
            }
        }
        self.set(abi.return_column, Term::of(Base::LinkAfterCall));
    }

    /// Whether the run has passed through the prologue of a function that it did not call.
    pub fn has_entered_other_function(&self) -> bool {
        self.slots.iter().any(|slot| slot.value.base == Base::LinkAfterCall)
    }

    /// Keeps only what `other` agrees with, and tells whether that changed anything.
    pub fn intersect(&mut self, other: &Self) -> bool {
        let slots = self.slots.len();
        self.slots.retain(|slot| other.slots.contains(slot));
        let mut changed = slots != self.slots.len();
        for (mine, theirs) in self.registers.iter_mut().zip(other.registers.iter()) {
            if mine != theirs && mine.is_known() {
                *mine = Term::UNKNOWN;
                changed = true;
            }
        }
        changed
    }

    fn load(&self, program: &Program<'_, '_>, at: u64, from: Sum, size: u16) -> Term {
        let address = self.evaluate(program, from);
        if let Some(number) = address.as_number() {
            return load_global(program, at, from, program.address(number), size);
        }
        if is_word(program, size) { self.word_at(program, address) } else { Term::UNKNOWN }
    }

    /// The word in memory at `address`: what the run stored there, or else what stood there before.
    pub fn word_at(&self, program: &Program<'_, '_>, address: Term) -> Term {
        match (self.slots.iter().find(|slot| slot.address == address), address.base) {
            (Some(slot), _) => slot.value,
            (None, Base::Initial(column))
                if column == program.abi.sp_column && address.offset < 0 =>
            {
                Term::UNKNOWN
            }
            (None, Base::Initial(column)) => {
                let offset = i32::try_from(address.offset);
                offset.map_or(Term::UNKNOWN, |offset| Term::of(Base::Loaded(column, offset)))
            }
            _ => Term::UNKNOWN,
        }
    }

    /// A store through another base is taken to miss the slots: code does not overwrite the
    /// registers that it has saved.
    pub fn store(&mut self, program: &Program<'_, '_>, address: Term, value: Term, size: u16) {
        if !matches!(address.base, Base::Initial(_) | Base::Moved(_)) {
            return;
        }
        let word = i64::from(program.abi.register_size);
        let value = if is_word(program, size) { value } else { Term::UNKNOWN };
        let mut replaced = false;
        for slot in &mut self.slots {
            match slot.address.above(address) {
                Some(0) => {
                    slot.value = value;
                    replaced = true;
                }
                Some(gap) if -word < gap && gap < size.into() => slot.value = Term::UNKNOWN,
                _ => {}
            }
        }
        // Slots are for finding saved registers. Any other word needs one only if it overwrites a
        // word that was on the stack at the start.
        let is_plain_local = address.base == Base::Initial(program.abi.sp_column)
            && address.offset < 0
            && matches!(value.base, Base::Unknown | Base::Zero);
        if !replaced && !is_plain_local && is_word(program, size) && self.slots.len() < MAX_SLOTS {
            self.slots.push(Slot { address, value });
        }
    }
}

/// Where a state keeps a column: the scratch columns follow the real ones.
fn index_of(column: Column) -> usize {
    match usize::from(column) {
        real @ ..REAL_COLUMNS => real,
        _ => {
            SCRATCH.iter().position(|&scratch| scratch == column).unwrap_or(COLUMNS) + REAL_COLUMNS
        }
    }
}

fn combine(operator: Operator, left: Term, right: Term) -> Term {
    match (operator, left.as_number(), right.as_number()) {
        (Operator::AND, Some(left), Some(right)) => Term::number(left & right),
        (Operator::OR, Some(left), Some(right)) => Term::number(left | right),
        (Operator::XOR, Some(left), Some(right)) => Term::number(left ^ right),
        (Operator::MULTIPLY, Some(left), Some(right)) => Term::number(left.wrapping_mul(right)),
        (Operator::OR | Operator::XOR, _, Some(0)) => left,
        (Operator::OR | Operator::AND | Operator::EITHER, ..) if left == right => left,
        _ => Term::UNKNOWN,
    }
}

fn is_word(program: &Program<'_, '_>, size: u16) -> bool {
    size == program.abi.register_size.into()
}

/// What a load from a fixed address gives. A literal pool, which lies close to the instruction
/// that names it, is constant, as is `.rodata`; anything else may have been written since.
fn load_global(program: &Program<'_, '_>, at: u64, from: Sum, address: u64, size: u16) -> Term {
    let is_literal =
        from.base == RNone && from.index == RNone && at.abs_diff(address) <= LITERAL_REACH;
    let in_same_segment = || {
        let end = |start: u64| start.wrapping_add(program.image.bytes_at(start).len() as u64);
        end(at) == end(address)
    };
    let is_read_only =
        || crate::link::section_holding(program.image, &[".rodata"], address).is_some();
    if !is_word(program, size) && size != program.abi.pointer_size().into() {
        Term::UNKNOWN
    } else if (is_literal && in_same_segment()) || is_read_only() {
        let word = program.image.uint_at(address, size.into());
        word.map_or(Term::UNKNOWN, |word| wrap(program, Term::number(word as i64)))
    } else {
        u32::try_from(address).map_or(Term::UNKNOWN, |address| Term::of(Base::Global(address)))
    }
}

/// Keeps 32-bit arithmetic in one form, sign-extended, so that equal values compare equal.
fn wrap(program: &Program<'_, '_>, term: Term) -> Term {
    if program.abi.elf.is_64 {
        term
    } else {
        Term { offset: sign_extend(term.offset as u64, 32), ..term }
    }
}
