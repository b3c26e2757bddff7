//! The registry format: which library serves which machines.

use super::one_line;
use abi_stable::library::LibHeader;
use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use toml::Spanned;

const FORMAT_VERSION: u32 = 1;
const SIZE_LIMIT: u64 = 1 << 20;

/// A plugin, as a registry describes it.
#[derive(Clone)]
pub struct RegistryEntry {
    /// The family's name, in lower case.
    pub name: String,
    /// The machines that it is registered for.
    pub machines: Vec<MachineEntry>,
    /// Where its code is.
    pub source: Source,
    /// The registry's file and line.
    pub place: String,
}

impl RegistryEntry {
    /// Whether it is registered for this `e_machine`.
    pub fn serves(&self, e_machine: u16) -> bool {
        self.machines.iter().any(|machine| machine.e_machine == e_machine)
    }

    /// The library that would be opened, or `built in`.
    pub fn origin(&self) -> String {
        let Source::Library(candidates) = &self.source else { return self.place.clone() };
        let path = candidates.iter().find(|path| path.exists()).unwrap_or(&candidates[0]);
        one_line(&path.to_string_lossy())
    }
}

/// Where a plugin's code is.
#[derive(Clone)]
pub enum Source {
    /// In the first of these files that exists.
    Library(Vec<PathBuf>),
    /// In this program.
    BuiltIn(&'static LibHeader),
    /// Nowhere: the entry turns off the weaker ones of its name.
    Disabled,
}

/// An `e_machine` value and its spellings.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { e_machine = 4, names = [\"m68k\"] }")]
pub struct MachineEntry {
    /// The value in ELF headers.
    pub e_machine: u16,
    /// Its spellings, in lower case. A final `*` stands for any ending.
    #[serde(default)]
    pub names: Vec<String>,
}

impl MachineEntry {
    pub(super) fn has_pattern_for(&self, name: &str) -> bool {
        let mut stems = self.names.iter().filter_map(|pattern| pattern.strip_suffix('*'));
        stems.any(|stem| name.starts_with(stem))
    }
}

/// Read on its own first, because another version's keys would be taken for mistakes.
#[derive(Deserialize)]
struct Versioned {
    version: Option<Spanned<u32>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(rename = "version")]
    _version: u32,
    #[serde(default)]
    plugin: Vec<Spanned<Table>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[plugin]] table")]
struct Table {
    name: String,
    library: Option<PathBuf>,
    machines: Option<Vec<MachineEntry>>,
    enabled: Option<bool>,
}

/// The plugins that the project ships.
pub fn stock() -> Vec<RegistryEntry> {
    let mut entries = Vec::new();
    // A link to the workspace's file, which `cargo package` replaces with a copy.
    parse(include_str!("../../registry.toml"), Path::new("registry.toml"), &[], &[], &mut entries)
        .expect("the stock registry is valid");
    entries
}

/// Appends a file's entries to the weaker ones. A bare library name is looked for beside the file,
/// then in `folders`.
pub fn read(
    file: &Path,
    folders: &[PathBuf],
    stock: &[RegistryEntry],
    entries: &mut Vec<RegistryEntry>,
) -> Result<()> {
    xunwind_debuginfo::mapped::note_input(file);
    log::debug!("reading the registry {}", one_line(&file.to_string_lossy()));
    let read = || {
        let mut bytes = Vec::new();
        File::open(file)?.take(SIZE_LIMIT + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= SIZE_LIMIT, "it is larger than 1 MiB");
        let text = String::from_utf8(bytes).ok().context("it is not UTF-8 text")?;
        Ok((text, std::path::absolute(file)?))
    };
    let (text, file) = read().map_err(|cause: anyhow::Error| {
        anyhow!(one_line(&format!("cannot read the registry {}: {cause}", file.display())))
    })?;
    parse(&text, &file, folders, stock, entries)
}

fn parse(
    text: &str,
    file: &Path,
    folders: &[PathBuf],
    stock: &[RegistryEntry],
    entries: &mut Vec<RegistryEntry>,
) -> Result<()> {
    let line_ends: Vec<_> = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
    let place = |span: Range<usize>| {
        let line = 1 + line_ends.partition_point(|&end| end < span.start);
        one_line(&format!("{}:{line}", file.display()))
    };
    let mistake = |span, message: &str| anyhow!(one_line(&format!("{}: {message}", place(span))));
    let syntax = |error: toml::de::Error| mistake(error.span().unwrap_or(0..0), error.message());

    let Some(version) = toml::from_str::<Versioned>(text).map_err(syntax)?.version else {
        // A file that has been commented out says nothing, in any version.
        if toml::from_str::<toml::Table>(text).map_err(syntax)?.is_empty() {
            return Ok(());
        }
        let message = format!("a registry must start with `version = {FORMAT_VERSION}`");
        return Err(mistake(0..0, &message));
    };
    if *version.get_ref() != FORMAT_VERSION {
        let message =
            format!("format version {version} is unknown: this xunwind reads {FORMAT_VERSION}");
        return Err(mistake(version.span(), &message));
    }
    for table in toml::from_str::<Document>(text).map_err(syntax)?.plugin {
        let (span, table) = (table.span(), table.into_inner());
        let name = table.name.trim().to_ascii_lowercase();
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            return Err(mistake(span, "a plugin's name is made of letters, digits, `-` and `_`"));
        }
        // An entry without `machines` has those of the strongest earlier entry of its name.
        let namesake = || entries.iter().rev().chain(stock).find(|entry| entry.name == name);
        let mut machines =
            table.machines.or_else(|| Some(namesake()?.machines.clone())).unwrap_or_default();
        for spelling in machines.iter_mut().flat_map(|machine| &mut machine.names) {
            *spelling = one_line(spelling).to_ascii_lowercase();
        }
        let source = match table.library.filter(|library| library.file_name().is_some()) {
            _ if table.enabled == Some(false) => Source::Disabled,
            None => return Err(mistake(span, &format!("the {name} plugin needs a `library`"))),
            Some(_) if machines.is_empty() => {
                return Err(mistake(span, &format!("the {name} plugin needs `machines`")));
            }
            Some(library) => Source::Library(candidates(&library, file, folders)),
        };
        entries.push(RegistryEntry { name, machines, source, place: place(span) });
    }
    Ok(())
}

/// The paths at which a registry's `library` is looked for, in order.
fn candidates(library: &Path, registry: &Path, folders: &[PathBuf]) -> Vec<PathBuf> {
    let mut paths = vec![registry.parent().unwrap_or(registry).join(library)];
    if library.components().count() == 1 {
        paths.extend(folders.iter().map(|folder| folder.join(library)));
    }
    paths.dedup();
    paths
}
