//! Telling a function's exits from its other computed jumps.

use crate::Program;
use crate::symbolic::{Base, Slot, State, Term};
use xunwind_plugin_api::Column;

/// What a function hands back to its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    /// The return address, as a call stores it.
    pub link: Term,
    /// The caller's stack pointer.
    pub sp: Term,
}

impl Program<'_, '_> {
    /// The exit that a jump to `target` makes, if it is surely a return or a tail call.
    pub(super) fn exit(&self, target: Term, state: &State) -> Option<Exit> {
        let abi = self.abi;
        let (sp, link) = (state.get(abi.sp_column), state.get(abi.return_column));
        // The slot of a word that came from the part of the stack that has since been released.
        let popped = |term: Term| match term {
            Term { base: Base::Loaded(column, slot), offset: 0 } => {
                (sp.base == Base::Initial(column) && i64::from(slot) < sp.offset).then_some(slot)
            }
            _ => None,
        };
        // A function that returns a structure may skip a word after the call.
        let skipped = target.above(link).map(|distance| distance.wrapping_sub(abi.return_offset));
        let own_link = Term::of(Base::Initial(abi.return_column));
        // Where calls push the return address, the return column is the program counter, which
        // every jump sets.
        let is_link = !self.set.return_on_stack || link == own_link || popped(link).is_some();
        if is_link && (skipped == Some(0) || (skipped == Some(4) && abi.return_offset != 0)) {
            return Some(Exit { link, sp });
        }
        // Of two words from the frame, one may be a spilled function pointer and the other a spill
        // of a link register that served as scratch. Only a return pops into the program counter.
        let is_popped_return = popped(target).is_some()
            && (popped(link).is_none()
                || self.pc_column().is_some_and(|pc| state.get(pc) == target));
        if (target == own_link || is_popped_return) && !self.set.return_on_stack {
            return Some(Exit { link: target, sp });
        }
        let released = match sp.base {
            Base::Initial(column) if column == abi.sp_column => {
                // The run may have built a frame of its own, here or in a function that it jumped to.
                let is_save = |slot: &&Slot| match slot.value.base {
                    Base::Initial(of) | Base::Loaded(of, _) => {
                        slot.value == link || abi.calls.preserved.contains(&of)
                    }
                    _ => false,
                };
                let saves = state.slots.iter().filter(is_save);
                let highest = saves.filter_map(|slot| slot.address.above(sp)).max();
                highest.map_or(sp.offset > 0, |height| height < 0 && sp.offset >= 0)
            }
            _ => link != own_link,
        };
        let is_other_function = matches!(target.base, Base::Global(_) | Base::Elsewhere);
        let has_callers_link = popped(link).is_some() || matches!(link.base, Base::Initial(_));
        let is_tail_call =
            is_other_function || (!self.set.return_on_stack && released && has_callers_link);
        is_tail_call.then(|| self.tail_call(state))
    }

    /// The program counter, where it is a register like the others.
    fn pc_column(&self) -> Option<Column> {
        let layout = self.abi.layouts.first()?;
        layout.registers.iter().find(|register| register.slot == layout.pc_slot)?.column.into()
    }

    /// The exit that a jump to another function makes.
    pub(super) fn tail_call(&self, state: &State) -> Exit {
        let sp = state.get(self.abi.sp_column);
        if self.set.return_on_stack {
            Exit { link: state.word_at(self, sp), sp: sp.plus(self.abi.register_size.into()) }
        } else {
            Exit { link: state.get(self.abi.return_column), sp }
        }
    }
}
