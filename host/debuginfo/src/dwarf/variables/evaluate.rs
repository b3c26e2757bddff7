//! Evaluating a variable's location with gimli.

use super::pretend_arguments::has_misplaced_slot;
use super::{Callee, FrameCode, RegisterRead, StoppedThread};
use crate::dwarf::object::{Bits, Object};
use crate::dwarf::{Die, DieId, Reader};
use gimli::{
    AttributeValue, EvaluationResult, Expression, Location, Operation, Piece, Reader as _,
    UnitOffset, Value, ValueType, constants as dw,
};
use std::cell::Cell;
use std::rc::Rc;

/// How many expressions one variable may take. An entry value needs one of the caller's, which may
/// need that frame's entry values in turn.
const MAX_EXPRESSIONS: u32 = 200;
const MAX_OPERATIONS: u32 = 10_000;
/// A variable that is put together from pieces is no larger than this many bits.
const MAX_BITS: u64 = 32 << 10;

pub struct Evaluator<'a> {
    thread: &'a dyn StoppedThread,
    expressions: Cell<u32>,
    has_used_frame_base: Cell<bool>,
}

/// What a call site's parameter is known by.
enum Parameter {
    Register(gimli::Register),
    /// Its entry in the callee, which the compiler has dropped from the call.
    Declared(DieId),
}

impl<'a> Evaluator<'a> {
    pub fn new(thread: &'a dyn StoppedThread) -> Self {
        Self { thread, expressions: Cell::new(0), has_used_frame_base: Cell::new(false) }
    }

    pub fn has_used_frame_base(&self) -> bool {
        self.has_used_frame_base.get()
    }

    /// Where a variable of `size` bytes is in the frame `number`.
    pub fn locate(
        &self,
        number: usize,
        variable: &Die<'_>,
        size: u64,
        is_float: bool,
    ) -> Option<Object> {
        let code = self.thread.frame(number)?;
        let width = size.saturating_mul(8);
        let Some(owner) = variable.owner_of(dw::DW_AT_location) else {
            let value = variable.owner_of(dw::DW_AT_const_value)?.value(dw::DW_AT_const_value)?;
            return Some(Object::Pieces(Rc::new(self.constant(value, width)?), 0));
        };
        let expression = expression_at(&owner, dw::DW_AT_location, code.address)?;
        let pieces = self.run(number, &owner, expression)?;
        if let [Piece { size_in_bits: None, location: Location::Address { address }, .. }] =
            pieces[..]
        {
            return Some(Object::At(address));
        }
        let mut bits = Bits::new();
        for piece in &pieces {
            let piece_width = piece.size_in_bits.unwrap_or(width);
            if piece_width.saturating_add(bits.len() as u64) > MAX_BITS {
                break;
            }
            let is_float = is_float && piece_width == width;
            let mut known =
                self.bits_of(number, &owner, piece, piece_width, is_float).unwrap_or_default();
            known.resize(piece_width as usize, None);
            bits.extend(known);
        }
        Some(Object::Pieces(Rc::new(bits), 0))
    }

    fn constant(&self, value: AttributeValue<Reader<'_>>, width: u64) -> Option<Bits> {
        let reader = self.thread.reader();
        let integer = match value {
            AttributeValue::Block(bytes) => return Some(reader.bits_of_bytes(bytes.slice())),
            AttributeValue::Sdata(signed) => i128::from(signed) as u128,
            AttributeValue::Data16(wide) => wide,
            other => other.udata_value()?.into(),
        };
        (width <= 128).then(|| reader.bits_of_integer(integer, width).collect())
    }

    fn bits_of(
        &self,
        number: usize,
        entry: &Die<'_>,
        piece: &Piece<Reader<'_>>,
        width: u64,
        is_float: bool,
    ) -> Option<Bits> {
        let (reader, first) = (self.thread.reader(), piece.bit_offset.unwrap_or(0));
        let end = first.checked_add(width)?;
        let integer = match piece.location {
            Location::Address { address } => {
                return Some(reader.bits(&Object::At(address), first, width));
            }
            Location::Bytes { value } => {
                let whole = Object::Pieces(Rc::new(reader.bits_of_bytes(value.slice())), 0);
                return Some(reader.bits(&whole, first, width));
            }
            Location::Register { register } => {
                self.register(number, entry, register, end, is_float)?
            }
            Location::Value { value } => {
                let (integer, value_width) = self.raw_bits(number, value)?;
                let is_other_float =
                    matches!(value, Value::F32(_) | Value::F64(_)) && end != value_width;
                if end > value_width || is_other_float {
                    return None;
                }
                integer.into()
            }
            Location::Empty | Location::ImplicitPointer { .. } => return None,
        };
        Some(reader.bits_of_integer(integer.checked_shr(first as u32)?, width).collect())
    }

    /// A register that an expression of `entry` names.
    fn register(
        &self,
        number: usize,
        entry: &Die<'_>,
        register: gimli::Register,
        width: u64,
        is_float: bool,
    ) -> Option<u128> {
        let survives_call = outlasts_call(&self.thread.frame(number)?, entry);
        let wanted = RegisterRead { column: register.0, width, is_float, survives_call };
        self.thread.register(number, wanted)
    }

    /// A value's bits, and how many it has.
    fn raw_bits(&self, number: usize, value: Value) -> Option<(u64, u64)> {
        let code = self.thread.frame(number)?;
        let address_size = code.debug_info.unit(code.function.unit)?.encoding().address_size;
        let mask = u64::MAX >> (64 - 8 * u32::from(address_size.clamp(1, 8)));
        let bits = match value {
            Value::F32(single) => single.to_bits().into(),
            Value::F64(double) => double.to_bits(),
            integer => integer.to_u64(mask).ok()?,
        };
        Some((bits, value.value_type().bit_size(mask).into()))
    }

    /// Runs an expression of `entry` in the frame `number`. `None` if it needs what is not known.
    fn run<'e>(
        &self,
        number: usize,
        entry: &Die<'_>,
        expression: Expression<Reader<'e>>,
    ) -> Option<Vec<Piece<Reader<'e>>>> {
        self.expressions.set(self.expressions.get() + 1);
        if self.expressions.get() > MAX_EXPRESSIONS {
            return None;
        }
        let (code, encoding) = (self.thread.frame(number)?, entry.unit.encoding());
        let type_at = |offset| value_type(entry, offset);
        let mut evaluation = expression.evaluation(encoding);
        evaluation.set_max_iterations(MAX_OPERATIONS);
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => return Some(evaluation.result()),
                EvaluationResult::RequiresMemory { address, size, space: None, base_type } => {
                    let bits = self.thread.reader().integer(&Object::At(address), size.into())?;
                    evaluation.resume_with_memory(typed(type_at(base_type)?, bits as u64)?)
                }
                EvaluationResult::RequiresRegister { register, base_type } => {
                    let kind = type_at(base_type)?;
                    let width = match kind {
                        ValueType::Generic => 8 * u64::from(encoding.address_size),
                        kind => kind.bit_size(u64::MAX).into(),
                    };
                    let is_float = matches!(kind, ValueType::F32 | ValueType::F64);
                    let bits = self.register(number, entry, register, width, is_float)?;
                    evaluation.resume_with_register(typed(kind, bits as u64)?)
                }
                EvaluationResult::RequiresFrameBase => {
                    if has_misplaced_slot(&code, entry, expression) {
                        return None;
                    }
                    self.has_used_frame_base.set(true);
                    evaluation.resume_with_frame_base(self.frame_base(number, &code)?)
                }
                EvaluationResult::RequiresCallFrameCfa => {
                    evaluation.resume_with_call_frame_cfa(code.cfa?)
                }
                // The linker leaves 0 for a variable that it dropped.
                EvaluationResult::RequiresRelocatedAddress(address @ 1..) => {
                    evaluation.resume_with_relocated_address(address.wrapping_add(code.bias))
                }
                EvaluationResult::RequiresIndexedAddress { index, relocate } => {
                    let stated = entry
                        .unit
                        .address(index)
                        .ok()
                        .filter(|&address| address != 0 || !relocate)?;
                    evaluation.resume_with_indexed_address(stated.wrapping_add(if relocate {
                        code.bias
                    } else {
                        0
                    }))
                }
                EvaluationResult::RequiresBaseType(offset) => {
                    evaluation.resume_with_base_type(type_at(offset)?)
                }
                EvaluationResult::RequiresEntryValue(inner) => {
                    evaluation.resume_with_entry_value(self.entry_value(number, entry, inner)?)
                }
                EvaluationResult::RequiresParameterRef(offset) => {
                    let parameter = Parameter::Declared(DieId { offset, ..entry.id });
                    let (bits, _) =
                        self.raw_bits(number, self.passed_value(number, &parameter)?)?;
                    evaluation.resume_with_parameter_ref(bits)
                }
                _ => return None,
            };
        }
    }

    /// The result of an expression that computes a value, rather than a location.
    fn value_of(
        &self,
        number: usize,
        entry: &Die<'_>,
        expression: Expression<Reader<'_>>,
    ) -> Option<Value> {
        // Without this ending, gimli takes the result for an address, which a float cannot be.
        let code = [expression.0.slice(), &[dw::DW_OP_stack_value.0]].concat();
        let expression = Expression(Reader::new(&code, expression.0.endian()));
        match self.run(number, entry, expression)?[..] {
            [Piece { location: Location::Value { value }, .. }] => Some(value),
            _ => None,
        }
    }

    fn frame_base(&self, number: usize, code: &FrameCode<'_>) -> Option<u64> {
        let function = code.debug_info.die(code.function)?;
        let expression = expression_at(&function, dw::DW_AT_frame_base, code.address)?;
        let width = 8 * u64::from(function.unit.encoding().address_size);
        match self.run(number, &function, expression)?.first()?.location {
            Location::Address { address } => Some(address),
            Location::Register { register } => {
                let base = self.register(number, &function, register, width, false)? as u64;
                // In a prologue or an epilogue, the frame pointer is the caller's.
                let is_own = !code.is_interrupted
                    || code
                        .cfa
                        .is_none_or(|cfa| (code.sp.min(cfa)..=code.sp.max(cfa)).contains(&base));
                is_own.then_some(base)
            }
            _ => None,
        }
    }

    /// What a register held when the frame's function was entered.
    fn entry_value(
        &self,
        number: usize,
        entry: &Die<'_>,
        inner: Expression<Reader<'_>>,
    ) -> Option<Value> {
        let (register, base_type) = only_register(entry, inner)?;
        let passed = self.passed_value(number, &Parameter::Register(register))?;
        let (bits, width) = self.raw_bits(number, passed)?;
        let kind = value_type(entry, base_type)?;
        let is_wide_enough =
            kind == ValueType::Generic || u64::from(kind.bit_size(u64::MAX)) <= width;
        let is_other_float = matches!((kind, passed), (ValueType::F32, Value::F64(_)));
        if is_wide_enough && !is_other_float { typed(kind, bits) } else { None }
    }

    /// What the caller's call site says that it passed to the frame `number`.
    fn passed_value(&self, number: usize, wanted: &Parameter) -> Option<Value> {
        let (code, caller) = (self.thread.frame(number)?, self.thread.frame(number + 1)?);
        // Through tail calls a function may have entered itself again, with other arguments.
        let calls = code.debug_info.call_sites(code.function)?;
        if caller.is_interrupted || !calls.has_all_tail_calls || !calls.tail_calls.is_empty() {
            return None;
        }
        let sites = caller.debug_info.call_sites(caller.function)?;
        let site =
            caller.debug_info.die(sites.returning_to(caller.address.wrapping_add(1))?.entry)?;
        if !self.thread.was_called_directly(number, self.callee_of(number + 1, &caller, &site)) {
            return None;
        }
        let is_wanted = |parameter: &Die<'_>| match *wanted {
            Parameter::Register(register) => {
                let location = parameter.expression(dw::DW_AT_location);
                location
                    .and_then(|it| only_register(parameter, it))
                    .is_some_and(|(own, _)| own == register)
            }
            Parameter::Declared(id) => {
                let names = [dw::DW_AT_call_parameter, dw::DW_AT_abstract_origin];
                std::ptr::eq(code.debug_info, caller.debug_info)
                    && names.into_iter().any(|name| parameter.reference(name) == Some(id))
            }
        };
        let parameter = site.children().find(is_wanted)?;
        let names = [dw::DW_AT_call_value, dw::DW_AT_GNU_call_site_value];
        let expression = names.into_iter().find_map(|name| parameter.expression(name))?;
        self.value_of(number + 1, &parameter, expression)
    }

    fn callee_of<'c>(
        &self,
        number: usize,
        caller: &FrameCode<'c>,
        site: &Die<'_>,
    ) -> Option<Callee<'c>> {
        if let Some(callee) = site.callee() {
            return Some(Callee::Declared(caller.debug_info.identify(callee)));
        }
        let names = [dw::DW_AT_call_target, dw::DW_AT_GNU_call_site_target];
        let expression = names.into_iter().find_map(|name| site.expression(name))?;
        let target = match only_register(site, expression) {
            // Clang names the register that holds the target, where GCC computes the target.
            Some((register, _)) => {
                let width = 8 * u64::from(site.unit.encoding().address_size);
                self.register(number, site, register, width, false)? as u64
            }
            None => self.raw_bits(number, self.value_of(number, site, expression)?)?.0,
        };
        Some(Callee::At(target))
    }
}

/// Whether the registers that `entry` names are known to keep their values in the frame's call.
///
/// GCC ends a location inside the call that overwrites its register, and Clang only after it.
fn outlasts_call(code: &FrameCode<'_>, entry: &Die<'_>) -> bool {
    let is_variable = matches!(entry.tag(), dw::DW_TAG_variable | dw::DW_TAG_formal_parameter);
    let has_one_place = is_variable && entry.expression(dw::DW_AT_location).is_some();
    // GCC gives some locals one place for their whole scope although a call overwrites it. The
    // function's own arguments get a list in that case, if they are tracked, as a call site shows.
    let holds_after_call = || {
        let return_address = code.address.wrapping_add(1);
        let function = code.debug_info.die(code.function)?;
        code.debug_info.call_sites(code.function)?.returning_to(return_address)?;
        let goes_on = function.ranges().iter().any(|range| range.contains(&return_address));
        let is_argument = entry.tag() == dw::DW_TAG_formal_parameter;
        Some(goes_on && is_argument && function.children().any(|child| child.id == entry.id))
    };
    entry.is_from_gcc() && (!has_one_place || holds_after_call() == Some(true))
}

/// An attribute's one expression, or that of its location list at an address.
fn expression_at<'a>(
    entry: &Die<'a>,
    name: dw::DwAt,
    address: u64,
) -> Option<Expression<Reader<'a>>> {
    if let Some(expression) = entry.expression(name) {
        return Some(expression);
    }
    let mut list = entry.unit.attr_locations(entry.value(name)?).ok().flatten()?;
    while let Ok(Some(part)) = list.next() {
        if (part.range.begin..part.range.end).contains(&address) {
            return Some(part.data);
        }
    }
    None
}

/// The register that an expression consists of, and the type that it gives that.
fn only_register(
    entry: &Die<'_>,
    expression: Expression<Reader<'_>>,
) -> Option<(gimli::Register, UnitOffset)> {
    let mut operations = expression.operations(entry.unit.encoding());
    match (operations.next(), operations.next()) {
        (Ok(Some(Operation::Register { register })), Ok(None)) => Some((register, UnitOffset(0))),
        (Ok(Some(Operation::RegisterOffset { register, offset: 0, base_type })), Ok(None))
            if base_type.0 != 0 =>
        {
            Some((register, base_type))
        }
        _ => None,
    }
}

/// The base type at an offset in the unit of `entry`, where 0 stands for the generic type.
fn value_type(entry: &Die<'_>, offset: UnitOffset) -> Option<ValueType> {
    if offset.0 == 0 {
        return Some(ValueType::Generic);
    }
    ValueType::from_entry(&entry.unit.entry(offset).ok()?).ok()?
}

fn typed(kind: ValueType, bits: u64) -> Option<Value> {
    match kind {
        ValueType::F32 => Some(Value::F32(f32::from_bits(bits as u32))),
        ValueType::F64 => Some(Value::F64(f64::from_bits(bits))),
        integer => Value::from_u64(integer, bits).ok(),
    }
}
