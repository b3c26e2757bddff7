//! What crosses between the host and a library. Plugins need only [`export_plugin!`](crate::export_plugin).
// The prefix type expands to impls inside constants, to undocumented items, and to unsafe reads of
// the fields that an older plugin lacks.
#![allow(non_local_definitions, missing_docs, unsafe_code)]

use crate::facts::StableFacts;
use crate::{
    Abi, Architecture, CallSite, Disassembly, Image, Instruction, Operation, Rule, RuleQuery,
    SampledState, Seed, Sheet, Site, Stub,
};
use abi_stable::library::{LibHeader, RootModule, RootModuleError, RootModuleResult};
use abi_stable::nonexhaustive_enum::{NonExhaustive, NonExhaustiveFor};
use abi_stable::prefix_type::{PrefixRefTrait, PrefixTypeTrait};
use abi_stable::sabi_types::VersionStrings;
use abi_stable::std_types::{RBoxError, RErr, ROk, ROption, RResult, RString, RVec};
use abi_stable::{StableAbi, declare_root_module_statics, package_version_strings};
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

#[doc(hidden)]
pub use {abi_stable, inventory};

/// A library exports its [`LibHeader`] under this prefix and its plugin's name. The name differs
/// for each plugin, so that several can be linked into one program.
pub const SYMBOL_PREFIX: &str = "XUNWIND_PLUGIN_";

/// A hook's answer, or the message of its panic.
pub type Guarded<T> = RResult<T, RString>;

/// The hooks of [`Architecture`]. Within a major version, fields are only ever appended.
#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = HooksRef)))]
#[sabi(missing_field(option))]
pub struct Hooks {
    pub sheet: extern "C" fn() -> Guarded<Sheet>,
    pub initial_registers: extern "C" fn(&Abi, &SampledState<'_>, &mut Seed) -> Guarded<()>,
    pub rules: extern "C" fn(&Abi, &Image<'_>, &RuleQuery) -> Guarded<RVec<Rule>>,
    pub call_before: extern "C" fn(&Abi, &Image<'_>, &Site) -> Guarded<ROption<CallSite>>,
    pub stubs: extern "C" fn(&Abi, &Image<'_>) -> Guarded<RVec<Stub>>,
    #[sabi(last_prefix_field)]
    pub decode: extern "C" fn(&Abi, &Image<'_>, u64) -> Guarded<ROption<StableInstruction>>,
    pub facts: extern "C" fn(&Abi) -> Guarded<StableFacts>,
    pub disassemble: extern "C" fn(&Abi, &Image<'_>, u64) -> Guarded<ROption<Disassembly>>,
}

impl RootModule for HooksRef {
    declare_root_module_statics! {HooksRef}
    const BASE_NAME: &'static str = "xunwind_plugin";
    const NAME: &'static str = "xunwind plugin";
    const VERSION_STRINGS: VersionStrings = package_version_strings!();
}

/// An [`Instruction`] on its way across the boundary.
#[repr(C)]
#[derive(StableAbi)]
pub struct StableInstruction {
    length: u8,
    conditional: bool,
    has_delay_slot: bool,
    annuls_delay_slot: bool,
    operations: RVec<NonExhaustiveFor<Operation>>,
}

impl From<Instruction> for StableInstruction {
    fn from(plain: Instruction) -> Self {
        Self {
            length: plain.length,
            conditional: plain.conditional,
            has_delay_slot: plain.has_delay_slot,
            annuls_delay_slot: plain.annuls_delay_slot,
            operations: plain.operations.into_iter().map(NonExhaustive::new).collect(),
        }
    }
}

impl From<StableInstruction> for Instruction {
    fn from(stable: StableInstruction) -> Self {
        let operations = stable.operations.iter();
        Self {
            length: stable.length,
            conditional: stable.conditional,
            has_delay_slot: stable.has_delay_slot,
            annuls_delay_slot: stable.annuls_delay_slot,
            operations: operations
                .map(|operation| operation.as_enum().copied().unwrap_or(Operation::Unknown))
                .collect(),
        }
    }
}

/// A plugin that is linked into the program.
pub struct BuiltIn {
    /// The name given to [`export_plugin!`](crate::export_plugin).
    pub name: &'static str,
    /// A header like the one that its library would export.
    pub header: &'static LibHeader,
}

inventory::collect!(BuiltIn);

thread_local! {
    static IN_HOOK: Cell<bool> = const { Cell::new(false) };
    static PANIC_PLACE: Cell<String> = const { Cell::new(String::new()) };
}

/// Keeps the panics of hooks off standard error: one may recur for each sample, and the host reports it.
///
/// This sets the panic hook of the calling crate's standard library. A plugin's library has a copy of
/// its own, and calls this itself. For built-in plugins, the choice is the program's.
pub fn quiet_panics() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| match info.location() {
            Some(place) if IN_HOOK.get() => PANIC_PLACE.set(format!(" ({place})")),
            _ => previous(info),
        }));
    });
}

/// A panic must stop here: past an `extern "C"` function it would abort the host.
fn guard<T>(hook: impl FnOnce() -> T) -> Guarded<T> {
    let message = |panic: Box<dyn std::any::Any + Send>| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        format!("{text}{}", PANIC_PLACE.take()).into()
    };
    let outer = IN_HOOK.replace(true);
    let answer = panic::catch_unwind(AssertUnwindSafe(hook));
    IN_HOOK.set(outer);
    answer.map_err(message).into()
}

extern "C" fn sheet<A: Architecture>() -> Guarded<Sheet> {
    guard(A::sheet)
}

extern "C" fn initial_registers<A: Architecture>(
    abi: &Abi,
    sample: &SampledState<'_>,
    seed: &mut Seed,
) -> Guarded<()> {
    guard(|| A::initial_registers(abi, sample, seed))
}

extern "C" fn rules<A: Architecture>(
    abi: &Abi,
    image: &Image<'_>,
    query: &RuleQuery,
) -> Guarded<RVec<Rule>> {
    guard(|| A::rules(abi, image, query).into())
}

extern "C" fn call_before<A: Architecture>(
    abi: &Abi,
    image: &Image<'_>,
    site: &Site,
) -> Guarded<ROption<CallSite>> {
    guard(|| A::call_before(abi, image, site).into())
}

extern "C" fn stubs<A: Architecture>(abi: &Abi, image: &Image<'_>) -> Guarded<RVec<Stub>> {
    guard(|| A::stubs(abi, image).into())
}

extern "C" fn decode<A: Architecture>(
    abi: &Abi,
    image: &Image<'_>,
    address: u64,
) -> Guarded<ROption<StableInstruction>> {
    guard(|| A::decode(abi, image, address).map(Into::into).into())
}

extern "C" fn facts<A: Architecture>(abi: &Abi) -> Guarded<StableFacts> {
    guard(|| A::facts(abi).into())
}

extern "C" fn disassemble<A: Architecture>(
    abi: &Abi,
    image: &Image<'_>,
    address: u64,
) -> Guarded<ROption<Disassembly>> {
    guard(|| A::disassemble(abi, image, address).into())
}

/// The guarded hooks of `A`.
pub fn hooks<A: Architecture>() -> HooksRef {
    Hooks {
        sheet: sheet::<A>,
        initial_registers: initial_registers::<A>,
        rules: rules::<A>,
        call_before: call_before::<A>,
        stubs: stubs::<A>,
        decode: decode::<A>,
        facts: facts::<A>,
        disassemble: disassemble::<A>,
    }
    .leak_into_prefix()
}

/// The header that a library exports for `A`. `UNWINDS` tells whether its panics can be caught.
pub const fn library_header<A: Architecture, const UNWINDS: bool>() -> LibHeader {
    extern "C" fn construct<A: Architecture, const UNWINDS: bool>() -> RootModuleResult {
        if !UNWINDS {
            let cause = "it was built with panic = \"abort\", so its panics would end xunwind";
            return RErr(RootModuleError::Returned(RBoxError::from_fmt(&cause)));
        }
        quiet_panics();
        root_module::<A>()
    }
    header(construct::<A, UNWINDS>)
}

/// The header of `A` in a program that links it in, and that decides for itself what a panic does.
pub const fn built_in_header<A: Architecture>() -> LibHeader {
    header(root_module::<A>)
}

extern "C" fn root_module<A: Architecture>() -> RootModuleResult {
    // SAFETY: `header` records the layout of `HooksRef`, and the loader casts back to it.
    ROk(unsafe { hooks::<A>().to_prefix_ref().cast() })
}

const fn header(construct: extern "C" fn() -> RootModuleResult) -> LibHeader {
    let check = abi_stable::library::CheckTypeLayout::Yes;
    // SAFETY: both callers pass a function that returns the result of `root_module`, or an error.
    unsafe { LibHeader::from_constructor::<HooksRef>(construct, check) }
}

/// Exports an [`Architecture`] from a `cdylib`, and registers it for a host that links it in.
///
/// ```
/// # use xunwind_plugin_api::{Architecture, Sheet, export_plugin};
/// struct M68k;
/// impl Architecture for M68k {
///     fn sheet() -> Sheet {
///         Sheet { name: "m68k".into(), ..Sheet::default() }
///     }
/// }
/// export_plugin!("m68k", M68k);
/// ```
#[macro_export]
macro_rules! export_plugin {
    ($name:literal, $architecture:ty) => {
        // SAFETY: the symbol holds the plugin's name, so no two plugins define the same one.
        #[allow(unsafe_code)]
        #[unsafe(export_name = concat!("XUNWIND_PLUGIN_", $name))]
        static XUNWIND_PLUGIN: $crate::boundary::abi_stable::library::LibHeader =
            $crate::boundary::library_header::<$architecture, { cfg!(panic = "unwind") }>();

        static XUNWIND_BUILT_IN: $crate::boundary::abi_stable::library::LibHeader =
            $crate::boundary::built_in_header::<$architecture>();

        $crate::boundary::inventory::submit! {
            $crate::boundary::BuiltIn { name: $name, header: &XUNWIND_BUILT_IN }
        }
    };
}
