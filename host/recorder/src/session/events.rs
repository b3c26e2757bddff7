//! Events by the names that `perf record -e` takes.

use super::cpus::{self, CpuSet, PMU_FOLDER};
use super::tracefs::Tracefs;
use anyhow::{Context, Result, bail, ensure};
use std::fs;
use std::path::Path;
use xunwind_capture::system::System;
use xunwind_capture::system::attr::{Attr, pmu};
use xunwind_formats::perf::event::{flag, generic_names};

const ALIASES: [(&str, &str); 7] = [
    ("cpu-cycles", "cycles"),
    ("branch-instructions", "branches"),
    ("idle-cycles-frontend", "stalled-cycles-frontend"),
    ("idle-cycles-backend", "stalled-cycles-backend"),
    ("faults", "page-faults"),
    ("cs", "context-switches"),
    ("migrations", "cpu-migrations"),
];

const CACHES: [&str; 7] = ["l1-dcache", "l1-icache", "llc", "dtlb", "itlb", "branch", "node"];
/// For each operation, its accesses and its misses.
const CACHE_RESULTS: [&str; 6] =
    ["loads", "load-misses", "stores", "store-misses", "prefetches", "prefetch-misses"];

const MODIFIERS: &str = "ukhpPGHID";
const UNKNOWN_MODIFIER: &str = "the modifiers are u, k, h, p, P, G, H, I and D";

/// A generic event names a hybrid processor's PMU in the high half of its `config`.
pub const PMU_TYPE_SHIFT: u32 = 32;

#[derive(Clone, Debug)]
pub struct NamedEvent {
    pub name: String,
    pub attr: Attr,
    /// Whether its modifiers say which modes to count.
    pub has_modes: bool,
    /// Whether it is to be as precise as the machine allows.
    pub wants_most_precision: bool,
    /// If it names a PMU that serves only some CPUs, those.
    pub cpus: Option<CpuSet>,
}

/// Splits a list at the commas that do not stand among a PMU's terms.
pub fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut is_in_terms = false;
    let parts = list.split(move |character| {
        is_in_terms ^= character == '/';
        character == ',' && !is_in_terms
    });
    parts.map(str::trim).filter(|name| !name.is_empty())
}

/// Reads `NAME[:MODIFIERS]`, `SYSTEM:TRACEPOINT`, `rHEX`, `PMU/TERMS/` or `NAME/period=N/`.
pub fn parse(name: &str, system: &dyn System, tracefs: &mut Tracefs) -> Result<NamedEvent> {
    let is_modifiers = |text: &str| text.chars().all(|letter| MODIFIERS.contains(letter));
    let (base, terms, modifiers) = match name.splitn(3, '/').collect::<Vec<_>>()[..] {
        [base, terms, modifiers] => (base, terms, modifiers.trim_start_matches(':')),
        _ => match name.rsplit_once(':') {
            Some((base, modifiers)) if is_modifiers(modifiers) => (base, "", modifiers),
            _ => (name, "", ""),
        },
    };
    ensure!(is_modifiers(modifiers), UNKNOWN_MODIFIER);
    let mut attr = if let Some(attr) = generic(base) {
        attr
    } else if let Some((subsystem, tracepoint)) = base.split_once(':') {
        ensure!(generic(subsystem).is_none(), UNKNOWN_MODIFIER);
        Attr::new(pmu::TRACEPOINT, tracefs.add(subsystem, tracepoint)?)
    } else if let Some(number) = cpus::type_of_pmu(system, base) {
        Attr::new(number, 0)
    } else {
        bail!("no such event; try cycles, cpu-clock, page-faults, rHEX or SYSTEM:TRACEPOINT");
    };
    let folder = system.root().join(PMU_FOLDER).join(base);
    let cpus = cpus::cpus_of_pmu(system, base);
    for term in split_list(terms) {
        if let Ok(terms) = fs::read_to_string(folder.join("events").join(term)) {
            split_list(&terms).try_for_each(|term| apply(term, &folder, &mut attr))?;
        } else if let Some(named) = generic(term).filter(|_| folder.exists()) {
            // As in `cpu_core/cycles/`, or `cpu/r01c2/`.
            attr.config[0] = named.config[0];
            if named.pmu != pmu::RAW {
                let own_type = if cpus.is_some() { u64::from(attr.pmu) } else { 0 };
                attr.config[0] |= own_type << PMU_TYPE_SHIFT;
                attr.pmu = named.pmu;
            }
        } else {
            apply(term, &folder, &mut attr)?;
        }
    }
    Ok(NamedEvent {
        name: name.into(),
        attr: with_modifiers(attr, modifiers),
        has_modes: modifiers.contains(['u', 'k', 'h']),
        wants_most_precision: modifiers.contains('P'),
        cpus,
    })
}

fn with_modifiers(mut attr: Attr, modifiers: &str) -> Attr {
    // To name some members of one of these groups is to exclude the others.
    let groups: [&[(char, u32)]; 2] = [
        &[('u', flag::EXCLUDE_USER), ('k', flag::EXCLUDE_KERNEL), ('h', flag::EXCLUDE_HV)],
        &[('G', flag::EXCLUDE_GUEST), ('H', flag::EXCLUDE_HOST)],
    ];
    for group in groups {
        if group.iter().any(|&(letter, _)| modifiers.contains(letter)) {
            let unnamed = group.iter().filter(|&&(letter, _)| !modifiers.contains(letter));
            attr = unnamed.fold(attr, |attr, &(_, exclusion)| attr.with(&[exclusion]));
        }
    }
    for (letter, flag) in [('I', flag::EXCLUDE_IDLE), ('D', flag::PINNED)] {
        if modifiers.contains(letter) {
            attr = attr.with(&[flag]);
        }
    }
    Attr { precision: modifiers.matches('p').count().min(3) as u8, ..attr }
}

/// An event that every kernel numbers alike, or a raw one.
fn generic(name: &str) -> Option<Attr> {
    let name = &*name.to_ascii_lowercase();
    let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, usual)| usual);
    let listed = |pmu| Some((pmu, generic_names(pmu).position(|known| known == name)? as u64));
    let of_cache = || {
        let mut caches = CACHES.iter().zip(0..);
        let (result, cache) = caches.find_map(|(cache, number)| {
            Some((name.strip_prefix(cache)?.strip_prefix('-')?, number))
        })?;
        let result = CACHE_RESULTS.iter().position(|known| *known == result)? as u64;
        Some((pmu::CACHE, cache | (result / 2) << 8 | (result % 2) << 16))
    };
    let raw = || {
        let digits = name.strip_prefix('r')?.trim_start_matches("0x");
        Some((pmu::RAW, u64::from_str_radix(digits, 16).ok()?))
    };
    let found = listed(pmu::HARDWARE).or_else(|| listed(pmu::SOFTWARE)).or_else(of_cache);
    found.or_else(raw).map(|(pmu, config)| Attr::new(pmu, config))
}

/// Applies `NAME[=VALUE]`. A PMU's `format` folder says which bits each name stands for.
fn apply(term: &str, folder: &Path, attr: &mut Attr) -> Result<()> {
    let (name, value) = term.split_once('=').unwrap_or((term, "1"));
    let (name, value) = (name.trim(), value.trim());
    let value =
        value.strip_prefix("0x").map_or(value.parse(), |digits| u64::from_str_radix(digits, 16));
    let value = value.with_context(|| format!("{name} needs a number"))?;
    if let "period" | "freq" = name {
        let flags: &[u32] = if name == "freq" { &[flag::FREQUENCY] } else { &[] };
        *attr = Attr { period_or_frequency: value, ..attr.with(flags) };
        return Ok(());
    }
    let format = if name.starts_with("config") {
        format!("{name}:0-63")
    } else {
        fs::read_to_string(folder.join("format").join(name)).unwrap_or_default()
    };
    let (word, bits) =
        parse_format(format.trim()).with_context(|| format!("it takes no term {term}"))?;
    ensure!(
        value.checked_shr(bits.len() as u32).unwrap_or(0) == 0,
        "{value:#x} is too large for {name}"
    );
    for (index, bit) in bits.into_iter().enumerate() {
        attr.config[word] = attr.config[word] & !(1 << bit) | (value >> index & 1) << bit;
    }
    Ok(())
}

/// Reads a format such as `config:0-7,32-35`: which of the config words it names, and the bits there
/// that a value is spread over.
fn parse_format(format: &str) -> Option<(usize, Vec<u32>)> {
    let (word, ranges) = format.split_once(':')?;
    let word = ["config", "config1", "config2"].iter().position(|name| *name == word)?;
    let bits = cpus::parse_list(ranges)?.into_iter().filter(|&bit| bit < u64::BITS);
    Some((word, bits.collect()))
}
