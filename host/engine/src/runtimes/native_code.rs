//! A site in a binary, with the questions about its instructions that several runtimes have.

use crate::code::{Decoder, Flow, TailJumps, calls_push};
use crate::images::{Binary, PluginAbi};
use std::cell::OnceCell;
use xunwind_plugin_api::{
    Abi, Code, Column, Evidence, Function, Operation, RNone, RSome, Rule, RuleQuery, Site, Stage,
    Value,
};

/// A function that switches stacks is written in assembly, and does so within this many bytes.
const MAX_SWITCH_DISTANCE: u64 = 1024;

/// Only this much of a function is searched for a return instruction.
const MAX_SEARCHED_SIZE: u64 = 16 << 10;

pub struct NativeCode<'a> {
    pub binary: &'a Binary,
    pub abi: &'a PluginAbi,
    pub site: Site,
    function: OnceCell<Option<Function<'a>>>,
}

impl<'a> NativeCode<'a> {
    pub fn new(binary: &'a Binary, abi: &'a PluginAbi, site: Site) -> Self {
        Self { binary, abi, site, function: OnceCell::new() }
    }

    pub fn decoder(&self) -> Decoder<'a> {
        Decoder::new(self.binary, self.abi)
    }

    /// The frame's function, by its symbol or else by its CFI.
    pub fn function(&self) -> Option<Function<'a>> {
        *self.function.get_or_init(|| self.binary.function_at(self.site.inside()))
    }

    /// That function's mangled name; empty if it has none.
    pub fn name(&self) -> &'a [u8] {
        self.function().map_or(&[], |function| function.name.as_slice())
    }

    /// The plugin's rules that lead from here to another stack. It has some only in the code that a
    /// coroutine returns to.
    pub fn rules_to_other_stack(&self) -> Vec<Rule> {
        if self.site.interrupted {
            return Vec::new();
        }
        let query = RuleQuery { site: self.site, stage: Stage::OTHER_STACK, code: Code::AT_HAND };
        self.abi.plugin.rules(&self.abi.sheet, &self.binary.image(), &query).unwrap_or_default()
    }

    pub fn function_starting_here(&self) -> Option<Function<'a>> {
        let address = self.site.address;
        self.binary.function_at(address).filter(|function| function.start == address)
    }

    /// Whether the function has a return instruction.
    pub fn can_return(&self) -> bool {
        let Some(Function { start, end, .. }) = self.function() else { return false };
        let code = start..end.min(start.saturating_add(MAX_SEARCHED_SIZE));
        self.decoder().range(code).any(|decoded| decoded.flow == Flow::Return)
    }

    /// Whether a call to `callee` may have led to this frame's function, at once or by tail calls.
    pub fn is_reached_from(&self, callee: u64) -> bool {
        let Some(own) = self.function() else { return true };
        if (own.start..own.end).contains(&callee) {
            return true;
        }
        let jumps = TailJumps::from_call_to(self.decoder(), callee);
        jumps.is_open || jumps.contains(self.site.inside())
    }

    /// Whether the function has, before this site, given its stack pointer a value that does not
    /// come from the stack on which it was called.
    pub fn has_switched_stacks(&self) -> bool {
        let Some(Function { start, .. }) = self.function() else { return false };
        if self.site.address.wrapping_sub(start) >= MAX_SWITCH_DISTANCE {
            return false;
        }
        let sp = self.abi.sheet.sp_column;
        let mut on_stack = vec![sp];
        for decoded in self.decoder().range(start..self.site.address) {
            for operation in &decoded.instruction.operations {
                follow(operation, sp, &mut on_stack);
            }
            if !on_stack.contains(&sp) {
                return true;
            }
        }
        false
    }
}

/// Updates the list of the registers that point into the stack on which the function was called.
fn follow(operation: &Operation, sp: Column, on_stack: &mut Vec<Column>) {
    let (to, from) = match *operation {
        Operation::Set { to, value } => (to, value.base),
        // Code that aligns its frame masks a copy of the stack pointer.
        Operation::Combine { to, left, .. } if to != sp => (to, RSome(left)),
        // Some epilogues reload the stack pointer from their own frame.
        Operation::Load { to: RSome(to), address, .. } if to == sp => (to, address.base),
        Operation::Load { to: RSome(to), .. } | Operation::Clobber { register: to } if to != sp => {
            (to, RNone)
        }
        _ => return,
    };
    let stays = from.into_option().is_some_and(|from| on_stack.contains(&from));
    on_stack.retain(|&column| column != to);
    if stays {
        on_stack.push(to);
    }
}

/// The rule of a function that has saved nothing, and has moved its stack pointer down by `depth`.
pub fn rule_at_entry(evidence: Evidence, abi: &Abi, depth: i64) -> Rule {
    let entry_sp = Value::register(abi.sp_column).plus(depth - abi.sp_from_cfa);
    let word = i64::from(abi.register_size);
    if calls_push(abi) {
        Rule::new(evidence, entry_sp.plus(word), Value::at_cfa(abi.sp_from_cfa - word))
    } else {
        Rule::new(evidence, entry_sp, Value::register(abi.return_column))
    }
}
