//! How to get from a frame to its caller, in terms that suit every architecture.

use crate::Column;
use abi_stable::StableAbi;
use abi_stable::std_types::{RNone, ROption, RSome, RVec};

/// A value computed from the current frame: a base plus an offset, followed by up to two loads
/// from the stack, each with an offset of its own. A load reads [`crate::Abi::register_size`] bytes.
///
/// ```
/// # use xunwind_plugin_api::Value;
/// let saved_pc = Value::register(1).plus(352).load().plus(256).load();
/// assert_eq!(saved_pc.offsets(), [352, 256, 0]);
/// ```
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    base: Column,
    loads: u8,
    offsets: [i64; 3],
}

impl Value {
    /// The base that stands for the frame's CFA.
    pub const CFA_BASE: Column = Column::MAX;
    /// The base that stands for zero.
    pub const ZERO_BASE: Column = Column::MAX - 1;
    /// The frame's CFA.
    pub const CFA: Self = Self::register(Self::CFA_BASE);

    /// A register's value in the current frame.
    pub const fn register(column: Column) -> Self {
        Self { base: column, loads: 0, offsets: [0; 3] }
    }

    /// A number.
    pub const fn constant(value: i64) -> Self {
        Self::register(Self::ZERO_BASE).plus(value)
    }

    /// The word saved at `offset` from the CFA.
    pub const fn at_cfa(offset: i64) -> Self {
        Self::CFA.plus(offset).load()
    }

    /// This value plus `offset`.
    pub const fn plus(mut self, offset: i64) -> Self {
        let last = self.loads as usize;
        self.offsets[last] = self.offsets[last].wrapping_add(offset);
        self
    }

    /// The word that this value points to.
    ///
    /// # Panics
    /// On a third load.
    pub const fn load(mut self) -> Self {
        assert!(self.loads < 2, "a value has at most two loads");
        self.loads += 1;
        self
    }

    /// A column, [`Self::CFA_BASE`] or [`Self::ZERO_BASE`].
    pub const fn base(&self) -> Column {
        self.base
    }

    /// The offset from the base, then the offset added after each load.
    #[inline]
    pub fn offsets(&self) -> &[i64] {
        &self.offsets[..=usize::from(self.loads).min(2)]
    }
}

/// What a register holds in the caller.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recovery {
    /// The register.
    pub column: Column,
    /// Its value, or none if it is lost.
    pub value: ROption<Value>,
}

impl Recovery {
    /// The caller's `column` is `value`.
    pub const fn new(column: Column, value: Value) -> Self {
        Self { column, value: RSome(value) }
    }

    /// The caller's `column` cannot be known.
    pub const fn lost(column: Column) -> Self {
        Self { column, value: RNone }
    }
}

/// A condition on a sample: two values are equal in the bits of `mask`.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Guard {
    /// One value.
    pub left: Value,
    /// The other.
    pub right: Value,
    /// The bits compared.
    pub mask: u64,
}

/// What a rule rests on. Later versions may add values.
#[repr(transparent)]
#[derive(StableAbi, Clone, Copy, Debug, PartialEq, Eq)]
pub struct Evidence(pub u8);

impl Evidence {
    /// A signal trampoline: the "return address" is that of the interrupted instruction.
    pub const SIGNAL_FRAME: Self = Self(0);
    /// A PLT entry or another linker stub.
    pub const STUB: Self = Self(1);
    /// An unwind table that only the plugin reads, such as `.ARM.exidx`.
    pub const UNWIND_TABLE: Self = Self(2);
    /// A chain of frames that the ABI guarantees.
    pub const FRAME_CHAIN: Self = Self(3);
    /// The function's instructions.
    pub const ANALYSIS: Self = Self(4);
    /// The assumption that the function keeps a frame pointer.
    pub const FRAME_POINTER: Self = Self(5);
    /// The assumption that the function has not touched the link register or the stack.
    pub const LINK_REGISTER: Self = Self(6);
    /// The registers that a runtime saved when it left the caller's stack for this one.
    pub const SAVED_CONTEXT: Self = Self(7);
}

/// One step of an unwind. The host caches it, runs it on each sample, and believes the result only
/// if it lands in executable memory, after a call, without the stack pointer moving back.
///
/// Every value is computed from the registers as they are before the step.
#[repr(C)]
#[derive(StableAbi, Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// What the rule rests on.
    pub evidence: Evidence,
    /// The CFA. It gives the caller's stack pointer, unless a recovery does.
    pub cfa: Value,
    /// The return address as stored, or none in a thread's outermost function.
    pub return_address: ROption<Value>,
    /// The caller's registers.
    pub recoveries: RVec<Recovery>,
    /// Whether registers without a recovery keep their values. Otherwise they are lost.
    pub keeps_others: bool,
    /// The rule is passed over for a sample that fails one of these.
    pub guards: RVec<Guard>,
}

impl Rule {
    /// A rule under which all other registers keep their values.
    pub fn new(evidence: Evidence, cfa: Value, return_address: Value) -> Self {
        Self {
            evidence,
            cfa,
            return_address: RSome(return_address),
            recoveries: RVec::new(),
            keeps_others: true,
            guards: RVec::new(),
        }
    }

    /// The rule of a function that has no caller.
    pub fn root(evidence: Evidence) -> Self {
        let zero = Value::constant(0);
        Self { return_address: RNone, ..Self::new(evidence, zero, zero) }
    }

    /// Adds: the caller's `column` is `value`.
    pub fn recover(mut self, column: Column, value: Value) -> Self {
        self.recoveries.push(Recovery::new(column, value));
        self
    }

    /// Adds: these registers are saved in order from address `first`, `stride` bytes apart.
    pub fn recover_saved(
        self,
        columns: impl IntoIterator<Item = Column>,
        first: Value,
        stride: i64,
    ) -> Self {
        columns
            .into_iter()
            .zip(0..)
            .fold(self, |rule, (column, n)| rule.recover(column, first.plus(n * stride).load()))
    }

    /// Makes every register without a recovery unknown in the caller.
    pub fn losing_others(self) -> Self {
        Self { keeps_others: false, ..self }
    }

    /// Adds: the rule holds only where `left` and `right` are equal in the bits of `mask`.
    pub fn only_if(mut self, left: Value, right: Value, mask: u64) -> Self {
        self.guards.push(Guard { left, right, mask });
        self
    }
}
