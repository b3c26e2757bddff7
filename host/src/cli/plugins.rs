//! `xunwind plugins`: what is installed, one plugin's registers, and a library's conformance.

use super::input::InputArgs;
use crate::outputs::table::{Look, Table};
use crate::plugin_check;
use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use xunwind_engine::plugins::{Plugins, RegistryEntry, Source};
use xunwind_model::text::printable_path;
use xunwind_plugin_api::{Abi, Facts, Layout};

const MAX_FINDINGS: usize = 30;
const PLAIN: Look = Look { width: None, is_coloured: false };

const EXAMPLES: &str = "\
Examples:
  xunwind plugins list
  xunwind plugins show aarch64
  xunwind plugins check libxunwind_arch_m68k.so --exe crash -i core --expect core.folded";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct PluginsArgs {
    #[command(subcommand)]
    action: Action,
}

#[derive(Args)]
struct RegistryArgs {
    /// Take plugins from this registry alone
    #[arg(long, value_name = "FILE")]
    registry: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Action {
    /// List the plugins, where each comes from, and which are in use
    List(RegistryArgs),
    /// Show a plugin's registers and masks, and how to record for it
    Show {
        /// The plugin, or one of its machines as uname spells it
        name: String,
        #[command(flatten)]
        source: RegistryArgs,
    },
    /// Check that a library is a sound plugin
    #[command(mut_arg("inputs", |input| input.requires("expect")))]
    #[command(mut_arg("exe", |exe| exe.help("A program of the architecture, whose ELF header and CFI must agree with the sheet")))]
    Check {
        /// The library, which is loaded and run
        library: PathBuf,
        /// Also fold the recording or core file with it, and compare the stacks with this file's
        #[arg(long, value_name = "FOLDED")]
        expect: Option<PathBuf>,
        #[command(flatten)]
        input: Box<InputArgs>,
    },
}

pub fn run(args: &PluginsArgs) -> Result<()> {
    let out = &mut io::stdout().lock();
    let plugins = |source: &RegistryArgs| Plugins::discover(source.registry.as_deref());
    match &args.action {
        Action::List(source) => list(&plugins(source)?, out),
        Action::Show { name, source } => show(&plugins(source)?, name, out),
        Action::Check { library, expect, input } => check(library, expect.as_deref(), input, out),
    }
}

fn list(plugins: &Plugins, out: &mut impl Write) -> Result<()> {
    let row = |entry: &RegistryEntry, state: String, from: String, place: &str| {
        let machines = joined(entry.machines.iter().map(|machine| machine.e_machine));
        [entry.name.clone(), state, machines, from, place.to_owned()]
    };
    let mut rows = Vec::new();
    for (index, entry) in plugins.entries().iter().enumerate() {
        let state = state(plugins, index).unwrap_or_else(|error| {
            super::warn(&error.to_string());
            "broken".to_owned()
        });
        if matches!(entry.source, Source::Disabled) && entry.machines.is_empty() {
            let (place, name) = (&entry.place, &entry.name);
            super::warn(&format!("{place} disables nothing: no plugin is called {name}"));
        }
        rows.push(match entry.source {
            Source::Library(_) => row(entry, state, entry.origin(), &entry.place),
            Source::BuiltIn(_) => row(entry, state, entry.origin(), ""),
            Source::Disabled => row(entry, state, "-".into(), &entry.place),
        });
    }
    let missing = plugins.missing();
    rows.extend(missing.map(|entry| row(entry, "not installed".into(), String::new(), "")));
    rows.sort_by(|a, b| a[0].cmp(&b[0]));
    let mut table = Table::new(&[], &["NAME", "STATE", "E_MACHINE", "FROM", "REGISTERED AT"]);
    for row in rows {
        table.add_plain(row);
    }
    Ok(table.write(PLAIN, out)?)
}

/// The STATE column of a registry entry. A plugin that is in use is loaded, to show that it can be.
fn state(plugins: &Plugins, index: usize) -> Result<String> {
    if plugins.disabled_by(index).is_some() {
        return Ok("disabled".into());
    }
    let entries = plugins.entries();
    let machines = entries[index].machines.iter().map(|machine| machine.e_machine);
    let (won, lost): (Vec<_>, Vec<_>) =
        machines.partition(|&machine| plugins.chosen(machine) == Some(index));
    for &machine in &won {
        plugins.for_machine(machine)?;
    }
    Ok(match lost.first().and_then(|&machine| plugins.chosen(machine)) {
        None => "active".into(),
        Some(winner) if won.is_empty() => format!("overridden by {}", entries[winner].name),
        Some(_) => format!("active for {}", joined(won)),
    })
}

fn show(plugins: &Plugins, name: &str, out: &mut impl Write) -> Result<()> {
    let machine = plugins.machine_named(name).with_context(|| {
        format!("no plugin or machine is called {name:?}: `xunwind plugins list` names them")
    })?;
    let plugin = plugins.for_machine(machine)?;
    let sheet = plugin.sheet();
    writeln!(
        out,
        "{}: {}, plugin interface {}",
        sheet.name,
        plugin.origin(),
        plugin.interface_version()
    )?;
    let entries = plugins.chosen(machine).map(|index| &plugins.entries()[index]);
    for machine in entries.iter().flat_map(|entry| &entry.machines) {
        writeln!(out, "e_machine {}: {}", machine.e_machine, machine.names.join(" "))?;
    }
    for compat in &sheet.compat {
        let family = plugins.family_of(compat.machine).unwrap_or("another");
        writeln!(out, "32-bit tasks of e_machine {} need the {family} plugin too", compat.machine)?;
    }
    for (abi, facts) in plugin.abis() {
        if abi.layouts.is_empty() {
            let (machines, bits) = (joined(&abi.elf.machines), 8 * abi.pointer_size());
            writeln!(out, "\n{}: e_machine {machines}, {bits}-bit", abi.name)?;
            writeln!(out, "  for cores and processes: perf samples no registers here")?;
        }
        for layout in &abi.layouts {
            show_layout(abi, facts, layout, out)?;
        }
    }
    Ok(())
}

fn show_layout(abi: &Abi, facts: &Facts, layout: &Layout, out: &mut impl Write) -> io::Result<()> {
    let variant =
        if layout.name.is_empty() { String::new() } else { format!(" ({})", layout.name) };
    let (machines, bits) = (joined(&abi.elf.machines), 8 * abi.pointer_size());
    writeln!(out, "\n{}{variant}: e_machine {machines}, {bits}-bit", abi.name)?;
    writeln!(out, "  full mask     {:#x}", layout.full_mask)?;
    writeln!(out, "  minimal mask  {:#x}", layout.minimal_mask)?;
    writeln!(out, "  return address in DWARF column {}\n", abi.return_column)?;

    // The empty first column indents the table.
    let mut table = Table::new(&[""], &["SLOT", "NAME", "DWARF", "MASKS", "ROLE"]);
    let mut minimal = Vec::new();
    for register in &layout.registers {
        let is_in = |mask: u64| mask >> register.slot & 1 == 1;
        let masks = [("full", layout.full_mask), ("minimal", layout.minimal_mask)];
        let masks = joined(masks.iter().filter(|(_, mask)| is_in(*mask)).map(|(name, _)| name));
        let role = match register.slot {
            slot if slot == layout.sp_slot => "stack pointer",
            slot if slot == layout.pc_slot => "program counter",
            _ => "",
        };
        let column = register.column.map_or("-".into(), |column| column.to_string());
        table.add_plain([
            String::new(),
            register.slot.to_string(),
            register.name.to_string(),
            column,
            masks,
            role.into(),
        ]);
        if is_in(layout.minimal_mask) {
            minimal.push(&register.name);
        }
    }
    table.write(PLAIN, out)?;
    if layout.minimal_mask & facts.unnamed_slots != 0 {
        writeln!(
            out,
            "\n  Record on the target. perf cannot name the fewest registers that unwind:"
        )?;
        return writeln!(out, "    perf record --call-graph dwarf -- COMMAND");
    }
    writeln!(out, "\n  Record on the target, with every register or with the fewest that unwind:")?;
    writeln!(out, "    perf record --call-graph dwarf -- COMMAND")?;
    writeln!(
        out,
        "    perf record --call-graph dwarf --user-regs='{}' -- COMMAND",
        joined(minimal)
    )?;
    if !facts.recording_note.is_empty() {
        writeln!(out, "  {}", facts.recording_note)?;
    }
    Ok(())
}

fn check(
    library: &Path,
    expect: Option<&Path>,
    input: &InputArgs,
    out: &mut impl Write,
) -> Result<()> {
    let mut findings = plugin_check::findings(library);
    if findings.is_empty() && (expect.is_some() || input.reading.exe.is_some()) {
        findings = super::plugin_trial::findings(library, expect, input)?;
    }
    let name = printable_path(library);
    for finding in findings.iter().take(MAX_FINDINGS) {
        writeln!(out, "{name}: {finding}")?;
    }
    if findings.len() > MAX_FINDINGS {
        writeln!(out, "{name}: and {} more", findings.len() - MAX_FINDINGS)?;
    }
    ensure!(findings.is_empty(), "{name} fails the check");
    Ok(writeln!(out, "{name}: passes the check")?)
}

fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}
