//! The registers that a frame's variables are in.
//!
//! The walk follows only the integer registers that the ABI preserves. Any other is looked for when a
//! variable needs it: in the frames further in, whose CFI says where they saved it, and then in the
//! thread's notes.

use super::{Inspection, Thread};
use xunwind_debuginfo::cfi::{RegisterRule, Row};
use xunwind_debuginfo::dwarf::object::Object;
use xunwind_debuginfo::dwarf::variables::RegisterRead;
use xunwind_engine::unwind::Origin;
use xunwind_plugin_api::{Column, FloatRegister, SingleFormat, Value};

/// A register is looked for in no more frames than this.
const MAX_FRAMES: usize = 1024;

impl Inspection<'_> {
    /// The value that a register holds in a frame, if that is known.
    pub(super) fn register(
        &self,
        thread: &Thread,
        frame: usize,
        wanted: RegisterRead,
    ) -> Option<u128> {
        let (abi, column) = (&self.snapshot.abi, wanted.column);
        if let Some(register) = abi.facts.float_registers.iter().find(|it| it.column == column) {
            return self.float_register(thread, frame, register, wanted);
        }
        // Every call overwrites the link register, though GCC may name it as if it survived.
        let is_in_call = self.engine.lookup_adjustment(thread.stack.frames[frame].site) != 0;
        if is_in_call && column == abi.sheet.return_column {
            return None;
        }
        let value = match self.registers(thread, frame)?.get(column) {
            None if wanted.survives_call => self.untouched_register(thread, frame, column)?,
            value => value?,
        };
        (wanted.width <= 8 * u64::from(abi.sheet.register_size)).then_some(value.into())
    }

    /// An integer register that no frame further in has saved or changed.
    fn untouched_register(&self, thread: &Thread, frame: usize, column: Column) -> Option<u64> {
        for (caller, callee) in calls_under(thread, frame).take(MAX_FRAMES) {
            if self.row_of_call(thread, caller, callee)?.rule(column).is_some() {
                return None;
            }
            if let Some(value) = self.registers(thread, callee)?.get(column) {
                return Some(value);
            }
        }
        None
    }

    /// The callee's CFI, if that can be trusted to name what it saves, and the caller waits in a call.
    fn row_of_call(&self, thread: &Thread, caller: usize, callee: usize) -> Option<Row<'_>> {
        let (engine, frames) = (self.engine, &thread.stack.frames);
        let is_trusted = match frames[caller].origin {
            Origin::Cfi => true,
            // The walk reads the code where CFI is empty or late. A compiler's CFI still names
            // each register that is saved, which that of hand-written code may not.
            Origin::Analysis => self.is_compiled(&frames[callee]),
            _ => false,
        };
        if !is_trusted || engine.lookup_adjustment(frames[caller].site) == 0 {
            return None;
        }
        let site = frames[callee].site;
        let (binary, address) =
            engine.images().place(engine.module_of(site), engine.lookup_offset(site))?;
        binary.row_at(address.0, &self.snapshot.abi.sheet).ok().flatten()
    }

    fn float_register(
        &self,
        thread: &Thread,
        frame: usize,
        register: &FloatRegister,
        wanted: RegisterRead,
    ) -> Option<u128> {
        let RegisterRead { width, is_float, survives_call, .. } = wanted;
        let byte = |byte| self.register_byte(thread, frame, register, byte, survives_call);
        let low_bytes = |count: u8| {
            (0..count).rev().try_fold(0, |value, index| Some(value << 8 | u128::from(byte(index)?)))
        };
        match register.single {
            _ if width > 8 * u64::from(register.size.min(16)) => None,
            single if single == SingleFormat::LOW_BITS || width > 32 => {
                low_bytes(width.div_ceil(8) as u8)
            }
            // Only a variable's type tells a `float` from an integer that the compiler has put there.
            _ if !is_float || width != 32 => None,
            SingleFormat::HIGH_BITS => Some(low_bytes(8)? >> 32),
            SingleFormat::AS_DOUBLE => {
                Some((f64::from_bits(low_bytes(8)? as u64) as f32).to_bits().into())
            }
            _ => None,
        }
    }

    /// Registers overlap, and CFI may name another of them than a variable does, so they are
    /// followed byte by byte. `byte` counts from the least significant.
    fn register_byte(
        &self,
        thread: &Thread,
        frame: usize,
        register: &FloatRegister,
        byte: u8,
        survives_call: bool,
    ) -> Option<u8> {
        let in_slot = register.first_byte.checked_add(byte)?;
        for (caller, callee) in calls_under(thread, frame) {
            if (byte >= register.preserved_size && !survives_call) || frame - callee > MAX_FRAMES {
                return None;
            }
            let row = self.row_of_call(thread, caller, callee)?;
            let overlapping = self.snapshot.abi.facts.float_registers.iter().filter(|other| {
                (other.note, other.offset) == (register.note, register.offset)
                    && in_slot.wrapping_sub(other.first_byte) < other.preserved_size
            });
            for other in overlapping {
                match row.rule(other.column) {
                    None => {}
                    Some(RegisterRule::Value(value)) if value == Value::register(other.column) => {}
                    Some(RegisterRule::Value(value))
                        if thread.stack.frames[caller].origin == Origin::Cfi =>
                    {
                        let address = self
                            .registers(thread, callee)?
                            .cfa?
                            .wrapping_add_signed(offset_from_cfa(value)?);
                        let memory = self.memory(thread);
                        let saved = memory
                            .reader()
                            .integer(&Object::At(address), other.preserved_size.into())?;
                        return Some((saved >> (8 * (in_slot - other.first_byte))) as u8);
                    }
                    Some(_) => return None,
                }
            }
        }
        let notes = &self.snapshot.threads[thread.index].float_notes;
        let (_, note) = notes.iter().find(|(kind, _)| *kind == register.note)?;
        let position = if self.snapshot.big_endian {
            register.slot_size.checked_sub(in_slot.checked_add(1)?)?
        } else {
            in_slot
        };
        note.get(usize::from(register.offset) + usize::from(position)).copied()
    }
}

/// The indices of each caller and its callee, from a frame inward. Restored tail calls are left out.
fn calls_under(thread: &Thread, frame: usize) -> impl Iterator<Item = (usize, usize)> {
    let callees = (0..frame).rev().filter(|&it| thread.stack.frames[it].origin != Origin::TailCall);
    callees.scan(frame, |caller, callee| Some((std::mem::replace(caller, callee), callee)))
}

/// Where a register is saved, if the rule is the usual one.
fn offset_from_cfa(rule: Value) -> Option<i64> {
    let offset = rule.offsets()[0];
    (rule == Value::at_cfa(offset)).then_some(offset)
}
