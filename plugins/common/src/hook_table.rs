//! A plugin as a table that names the function behind each hook.

use xunwind_plugin_api::{
    Abi, CallSite, Disassembly, Facts, Image, Instruction, Rule, RuleQuery, SampledState, Seed,
    Sheet, Site, Stub,
};

/// The function for each hook of [`xunwind_plugin_api::Architecture`], which describes them.
/// [`export_hooks!`](crate::export_hooks) makes a plugin of it.
#[derive(Clone, Copy)]
pub struct HookTable {
    /// The data that describes the architecture.
    pub sheet: fn() -> Sheet,
    /// More data about one of the sheet's ABIs.
    pub facts: fn(&Abi) -> Facts,
    /// Corrects the state that an unwind starts from.
    pub initial_registers: fn(&Abi, &SampledState<'_>, &mut Seed),
    /// The rules that may hold at a site: usually [`crate::RuleSources::answer`].
    pub rules: fn(&Abi, &Image<'_>, &RuleQuery) -> Vec<Rule>,
    /// Whether a caller's site follows a call: usually [`crate::Program::call_before`].
    pub call_before: fn(&Abi, &Image<'_>, &Site) -> Option<CallSite>,
    /// The PLT entries and other code that no symbol names.
    pub stubs: fn(&Abi, &Image<'_>) -> Vec<Stub>,
    /// The instruction at an address, as neutral operations.
    pub decode: fn(&Abi, &Image<'_>, u64) -> Option<Instruction>,
    /// The instruction at an address, as text.
    pub disassemble: fn(&Abi, &Image<'_>, u64) -> Option<Disassembly>,
}

impl HookTable {
    /// A table with a sheet, whose other hooks give no answer.
    pub const fn with_sheet(sheet: fn() -> Sheet) -> Self {
        Self {
            sheet,
            facts: |_| Facts::default(),
            initial_registers: |_, _, _| {},
            rules: |_, _, _| Vec::new(),
            call_before: |_, _, _| None,
            stubs: |_, _| Vec::new(),
            decode: |_, _, _| None,
            disassemble: |_, _, _| None,
        }
    }
}

/// Implements [`xunwind_plugin_api::Architecture`] for a type by a constant [`HookTable`], and
/// exports it as the plugin of that name.
///
/// ```
/// # use xunwind_plugin_api::Sheet;
/// # use xunwind_plugin_common::{HookTable, export_hooks};
/// struct M68k;
///
/// const HOOKS: HookTable =
///     HookTable::with_sheet(|| Sheet { name: "m68k".into(), ..Sheet::default() });
///
/// export_hooks!("m68k", M68k, HOOKS);
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! export_hooks {
    ($name:literal, $architecture:ty, $table:ident) => {
        const _: () = {
            use $crate::plugin_api::{
                Abi, Architecture, CallSite, Disassembly, Facts, Image, Instruction, Rule,
                RuleQuery, SampledState, Seed, Sheet, Site, Stub,
            };

            impl Architecture for $architecture {
                fn sheet() -> Sheet {
                    ($table.sheet)()
                }

                fn facts(abi: &Abi) -> Facts {
                    ($table.facts)(abi)
                }

                fn initial_registers(abi: &Abi, sample: &SampledState<'_>, seed: &mut Seed) {
                    ($table.initial_registers)(abi, sample, seed);
                }

                fn rules(abi: &Abi, image: &Image<'_>, query: &RuleQuery) -> Vec<Rule> {
                    ($table.rules)(abi, image, query)
                }

                fn call_before(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<CallSite> {
                    ($table.call_before)(abi, image, site)
                }

                fn stubs(abi: &Abi, image: &Image<'_>) -> Vec<Stub> {
                    ($table.stubs)(abi, image)
                }

                fn decode(abi: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
                    ($table.decode)(abi, image, address)
                }

                fn disassemble(abi: &Abi, image: &Image<'_>, address: u64) -> Option<Disassembly> {
                    ($table.disassemble)(abi, image, address)
                }
            }
        };

        $crate::plugin_api::export_plugin!($name, $architecture);
    };
}
