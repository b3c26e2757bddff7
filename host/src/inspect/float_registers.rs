//! The floating-point and vector registers of a frame.
//!
//! The walk does not follow them, so each is looked for when a variable needs it: in the frames
//! further in, whose CFI says where they saved it, and then in the thread's notes.

use super::{Inspection, Thread};
use xunwind_debuginfo::cfi::RegisterRule;
use xunwind_debuginfo::dwarf::object::Object;
use xunwind_engine::unwind::Origin;
use xunwind_plugin_api::{FloatRegister, SingleFormat, Value};

/// A register that has not been saved within this many frames is taken to be unknown.
const MAX_FRAMES: usize = 1024;

impl Inspection<'_> {
    /// The value of `width` bits that a register holds in a frame.
    pub(super) fn float_register(
        &self,
        thread: &Thread,
        frame: usize,
        register: &FloatRegister,
        width: u64,
        is_float: bool,
    ) -> Option<u128> {
        let low_bytes = |count: u8| {
            let bytes =
                (0..count).rev().map(|byte| self.register_byte(thread, frame, register, byte));
            bytes.into_iter().try_fold(0, |value, byte| Some(value << 8 | u128::from(byte?)))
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
    ) -> Option<u8> {
        let in_slot = register.first_byte.checked_add(byte)?;
        let frames = &thread.stack.frames;
        let mut caller = frame;
        for callee in (0..frame).rev().filter(|&index| frames[index].origin != Origin::TailCall) {
            if byte >= register.preserved_size
                || frames[caller].origin != Origin::Cfi
                || frame - callee > MAX_FRAMES
            {
                return None;
            }
            let (binary, address) = self.engine.images().place(
                self.engine.module_of(frames[callee].site),
                self.engine.lookup_offset(frames[callee].site),
            )?;
            let row = binary.row_at(address.0, &self.snapshot.abi.sheet).ok().flatten()?;
            let overlapping = self.snapshot.abi.facts.float_registers.iter().filter(|other| {
                (other.note, other.offset) == (register.note, register.offset)
                    && in_slot.wrapping_sub(other.first_byte) < other.preserved_size
            });
            for other in overlapping {
                match row.rule(other.column) {
                    None => {}
                    Some(RegisterRule::Value(value)) if value == Value::register(other.column) => {}
                    Some(RegisterRule::Value(value)) => {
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
            caller = callee;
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

/// Where a register is saved, if the rule is the usual one.
fn offset_from_cfa(rule: Value) -> Option<i64> {
    let offset = rule.offsets()[0];
    (rule == Value::at_cfa(offset)).then_some(offset)
}
