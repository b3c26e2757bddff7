//! An xunwind plugin for m68k.
//!
//! Linux cannot yet sample user registers on m68k, so the slots are our own proposal.

mod analysis;
mod decode;
mod epilogue;
mod signal;

use xunwind_plugin_api::{
    Abi, Architecture, CallSite, Column, CoreLayout, ElfKind, Evidence, Facts, Image, Layout,
    RSome, Register, Rule, RuleQuery, Sheet, Site, Stage, Stub, Value, export_plugin,
};

const EM_68K: u16 = 4;
const SP: Column = 15;
const PC: Column = 24;
/// The size of the PLT's header, and of each entry after it.
const PLT_ENTRY: u64 = 20;

struct M68k;

impl Architecture for M68k {
    fn sheet() -> Sheet {
        let numbered = "d0 d1 d2 d3 d4 d5 d6 d7 a0 a1 a2 a3 a4 a5 a6 sp";
        let layout = Layout {
            registers: Register::run(0, numbered, Some(0))
                .chain(Register::run(16, "sr", None))
                .chain(Register::run(17, "pc", Some(PC)))
                .collect(),
            full_mask: 0x3_ffff,
            // sp, pc, and what a callee preserves: d2 to d7 and a2 to a6.
            minimal_mask: 0x2_fcfc,
            sp_slot: 15,
            pc_slot: 17,
            ..Layout::default()
        };
        let abi = Abi {
            name: "m68k".into(),
            elf: ElfKind::new(&[EM_68K], false),
            register_size: 4,
            layouts: vec![layout].into(),
            sp_column: SP,
            return_column: PC,
            ..Abi::default()
        };
        Sheet { name: "m68k".into(), abis: vec![abi].into(), ..Sheet::default() }
    }

    fn facts(abi: &Abi) -> Facts {
        // A core has d1 to d7, a0 to a6, d0, sp, orig_d0, sr and pc.
        let general = (1..15).chain([0, SP]);
        let usual = CoreLayout::new(abi, 20, 18).with(0, general).with(18, [PC]);
        // m68k aligns nothing to more than 2 bytes.
        let packed =
            CoreLayout { prstatus_size: 154, pid_offset: 22, registers_offset: 70, ..usual };
        Facts {
            core_layouts: vec![packed].into(),
            cores_repeat_stack_pointer: true,
            ..Facts::default()
        }
    }

    fn rules(_: &Abi, image: &Image<'_>, query: &RuleQuery) -> Vec<Rule> {
        let rule = match query.stage {
            Stage::BEFORE_CFI if query.site.interrupted => {
                epilogue::rule(image, query.site.address)
            }
            Stage::BEFORE_CFI => signal::rule(image, query.site.address),
            Stage::WITHOUT_CFI => {
                plt_rule(image, query.site.address).or_else(|| analysis::rule(image, &query.site))
            }
            _ => None,
        };
        rule.into_iter().collect()
    }

    fn call_before(_: &Abi, image: &Image<'_>, site: &Site) -> Option<CallSite> {
        analysis::call_before(image, site)
    }

    /// The PLT's entries are in the order of their relocations.
    fn stubs(_: &Abi, image: &Image<'_>) -> Vec<Stub> {
        let RSome(plt) = image.section(".plt".into()) else { return Vec::new() };
        let relocations = image.relocations().into_iter().filter(|relocation| relocation.for_plt);
        let stubs = relocations.zip(1..).map(|(relocation, number)| {
            let start = plt.address.wrapping_add(number * PLT_ENTRY);
            let name = format!("{}@plt", String::from_utf8_lossy(&relocation.symbol));
            Stub { start, end: start.wrapping_add(PLT_ENTRY), name: name.into() }
        });
        stubs.collect()
    }
}

/// The linker writes no CFI for the PLT, which pushes up to two words on its way to ld.so.
fn plt_rule(image: &Image<'_>, address: u64) -> Option<Rule> {
    let plt = image.section(".plt".into()).into_option()?;
    let offset =
        address.checked_sub(plt.address).filter(|&offset| offset < plt.bytes.len() as u64)?;
    let pushed = match (offset / PLT_ENTRY, offset % PLT_ENTRY) {
        (0, 8..) => 2,
        (0, _) | (_, 14..) => 1,
        _ => 0,
    };
    let cfa = Value::register(SP).plus(4 * (pushed + 1));
    Some(Rule::new(Evidence::STUB, cfa, Value::at_cfa(-4)))
}

export_plugin!("m68k", M68k);
