//! The trait that a plugin implements, and the questions that its hooks are asked.

use crate::{Abi, Disassembly, Facts, Image, Instruction, Rule, SampledState, Seed, Sheet, Stub};
use abi_stable::StableAbi;
use abi_stable::std_types::ROption;

/// Where a frame stands in its binary.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    /// The next instruction that the frame will run: for a caller, the one after the call. Without
    /// the code's bytes, this is an offset from the start of the file or mapping.
    pub address: u64,
    /// Whether a sample or a signal stopped the frame here. Otherwise it is waiting in a call.
    pub interrupted: bool,
    /// Bit 0 of a caller's return address, where [`Abi::code_masks`] strips it.
    pub mode_bit: bool,
}

impl Site {
    /// An address that is surely inside the frame's function: a call may be its last instruction.
    pub fn inside(&self) -> u64 {
        self.address.wrapping_sub(u64::from(!self.interrupted))
    }
}

/// When a rule is asked for. Later versions may add values.
#[repr(transparent)]
#[derive(StableAbi, Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stage(pub u8);

impl Stage {
    /// Asked for every site: answer only where CFI would mislead, as in signal trampolines.
    pub const BEFORE_CFI: Self = Self(0);
    /// Asked where there is no CFI, or where it failed for a sample, as on an unknown register.
    pub const WITHOUT_CFI: Self = Self(1);
    /// Asked for the last frame of a stack when all the process's memory is at hand. Answer where
    /// that is a coroutine's first frame, with a rule that leads to the stack it would return to.
    pub const OTHER_STACK: Self = Self(2);
}

/// What the host has of the code at a site. Later versions may add values.
#[repr(transparent)]
#[derive(StableAbi, Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub u8);

impl Code {
    /// Its binary, which the image shows.
    pub const AT_HAND: Self = Self(0);
    /// Nothing: the kernel mapped it (a vdso or a signal page), and no copy was found.
    pub const MISSING_VDSO: Self = Self(1);
    /// Nothing: its file was not found, or has another build id.
    pub const MISSING_FILE: Self = Self(2);
    /// A JIT compiler wrote it. The image shows its bytes if the compiler kept them.
    pub const GENERATED: Self = Self(3);
}

/// A request for the rules at a site.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug)]
pub struct RuleQuery {
    /// The site.
    pub site: Site,
    /// When the host asks.
    pub stage: Stage,
    /// What the host has of the code.
    pub code: Code,
}

/// What stands before a supposed return address.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallSite {
    /// Whether it can be a call.
    pub is_call: bool,
    /// The callee, if the call is surely a direct one.
    pub target: ROption<u64>,
}

/// An architecture. Only [`sheet`](Self::sheet) is required.
///
/// Hooks run on many threads at once and must be pure, because the host caches their answers. They
/// see whatever bytes a file holds. A panic costs only the stacks that needed the answer.
pub trait Architecture: 'static {
    /// The data that describes the architecture.
    fn sheet() -> Sheet;

    /// Corrects the state that an unwind starts from. The host has filled `seed` from the layout,
    /// and has put the dump's base at the stack pointer plus [`Abi::stack_bias`].
    fn initial_registers(_abi: &Abi, _sample: &SampledState<'_>, _seed: &mut Seed) {}

    /// The rules that may hold at a site, best first.
    fn rules(_abi: &Abi, _image: &Image<'_>, _query: &RuleQuery) -> Vec<Rule> {
        Vec::new()
    }

    /// Whether a caller's site follows a call, or `None` if the plugin cannot tell.
    fn call_before(_abi: &Abi, _image: &Image<'_>, _site: &Site) -> Option<CallSite> {
        None
    }

    /// The binary's PLT entries and other code that no symbol names.
    fn stubs(_abi: &Abi, _image: &Image<'_>) -> Vec<Stub> {
        Vec::new()
    }

    /// The instruction at `address`, or `None` if there is none or the plugin has no decoder.
    fn decode(_abi: &Abi, _image: &Image<'_>, _address: u64) -> Option<Instruction> {
        None
    }

    /// More data about one of the sheet's ABIs. The host asks once.
    fn facts(_abi: &Abi) -> Facts {
        Facts::default()
    }

    /// The text of the instruction at `address`, or `None` if the plugin has no disassembler or
    /// does not know these bytes.
    fn disassemble(_abi: &Abi, _image: &Image<'_>, _address: u64) -> Option<Disassembly> {
        None
    }
}
