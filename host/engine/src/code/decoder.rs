//! Decoding one instruction, or a run of them.

use super::Flow;
use crate::images::{Binary, PluginAbi};
use std::ops::Range;
use xunwind_debuginfo::cfi::CfaRule;
use xunwind_plugin_api::{Column, Instruction, Operation, Sum};

/// An instruction at its address in a binary.
#[derive(Clone, Debug)]
pub struct Decoded {
    pub address: u64,
    pub instruction: Instruction,
    pub flow: Flow,
}

impl Decoded {
    /// The address after it.
    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.instruction.length.into())
    }

    /// Whether execution never goes on from it to the next instruction, a delay slot aside.
    pub fn always_leaves(&self) -> bool {
        self.flow.leaves() && !self.instruction.conditional
    }

    pub fn loads(&self) -> bool {
        self.has(|operation| matches!(operation, Operation::Load { .. }))
    }

    pub fn stores(&self) -> bool {
        self.has(|operation| matches!(operation, Operation::Store { .. }))
    }

    /// Whether it accesses an amount of memory that its encoding does not fix, as a string
    /// instruction does. An interrupt may stop such an instruction half done.
    pub fn is_interruptible(&self) -> bool {
        self.has(|operation| {
            matches!(operation, Operation::Load { size: 0, .. } | Operation::Store { size: 0, .. })
        })
    }

    /// Whether it only fills space.
    pub fn is_padding(&self) -> bool {
        let has_effect = |operation: &Operation| match *operation {
            Operation::Set { to, value } => value != Sum::register(to, 0),
            Operation::Stop => false,
            _ => true,
        };
        !self.has(has_effect)
    }

    fn has(&self, is_wanted: impl Fn(&Operation) -> bool) -> bool {
        self.instruction.operations.iter().any(is_wanted)
    }
}

/// A binary's code, as its plugin reads it.
#[derive(Clone, Copy)]
pub struct Decoder<'a> {
    pub binary: &'a Binary,
    pub abi: &'a PluginAbi,
}

impl<'a> Decoder<'a> {
    pub fn new(binary: &'a Binary, abi: &'a PluginAbi) -> Self {
        Self { binary, abi }
    }

    /// `None` if no plugin serves the binary.
    pub fn of(binary: &'a Binary) -> Option<Self> {
        Some(Self::new(binary, binary.abi.as_deref()?))
    }

    /// The instruction at `address`, if the plugin knows it.
    pub fn at(self, address: u64) -> Option<Decoded> {
        let decoded = self.abi.plugin.decode(&self.abi.sheet, &self.binary.image(), address);
        let instruction = decoded.ok().flatten()?;
        Some(Decoded { address, flow: Flow::of(&instruction, self.abi), instruction })
    }

    /// The register that the CFA is an offset from at an instruction, and that offset.
    pub fn cfa(self, address: u64) -> Option<(Column, i64)> {
        let row = self.binary.row_at(address, &self.abi.sheet).ok().flatten()?;
        match row.cfa {
            CfaRule::Offset { column, offset } => Some((column, offset)),
            CfaRule::Expression(_) => None,
        }
    }

    /// The instructions that start in a range, up to the first that the plugin does not know.
    pub fn range(self, mut range: Range<u64>) -> impl Iterator<Item = Decoded> {
        std::iter::from_fn(move || {
            if range.is_empty() {
                return None;
            }
            let decoded = self.at(range.start)?;
            range.start = decoded.end();
            Some(decoded)
        })
    }
}
