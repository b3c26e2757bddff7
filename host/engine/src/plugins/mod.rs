//! Finds the plugin for an architecture, and opens it when it is first needed.

mod built_in;
mod feature;
mod folders;
mod loader;
mod plugin;
mod registry;
mod validate;

pub use feature::Feature;
pub use plugin::{HookPanic, Plugin};
pub use registry::{MachineEntry, RegistryEntry, Source};

use anyhow::{Context, Result, anyhow, ensure};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{env, fmt};

/// Names the only registry to read.
const REGISTRY_VARIABLE: &str = "XUNWIND_REGISTRY";

/// The error of a machine that has no plugin, unlike that of a plugin which fails to load.
/// Tell them apart with `error.is::<NotInstalled>()`.
#[derive(Debug)]
pub struct NotInstalled(String);

impl fmt::Display for NotInstalled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for NotInstalled {}

/// The plugins that can be loaded.
#[derive(Clone)]
pub struct Plugins {
    /// In order of precedence, highest first.
    entries: Vec<RegistryEntry>,
    /// What came of opening each entry.
    opened: Vec<OnceLock<Result<Arc<Plugin>, String>>>,
    /// The plugins that the project ships, so that messages can name one that is not installed.
    stock: Vec<RegistryEntry>,
    searched: Searched,
    /// Whether messages are for a program that links the library, and not for a user of `xunwind`.
    is_embedded: bool,
}

/// Where the entries come from.
#[derive(Clone)]
enum Searched {
    /// The one registry that the user named.
    Only(PathBuf),
    /// The registries in these folders, strongest first, and then the built-in plugins.
    Folders(Vec<PathBuf>),
}

impl Plugins {
    /// Reads `registry`, else the file that `XUNWIND_REGISTRY` names, as the only source of
    /// plugins. With neither, reads the standard folders and adds the built-in plugins.
    pub fn discover(registry: Option<&Path>) -> Result<Self> {
        let named = registry.map(PathBuf::from).or(env::var_os(REGISTRY_VARIABLE).map(Into::into));
        match named.filter(|path| !path.as_os_str().is_empty()) {
            Some(file) => Self::search(Searched::Only(file)),
            None => Self::search(Searched::Folders(folders::standard())),
        }
    }

    /// The plugins that are linked in, and no others.
    pub fn built_in() -> Result<Self> {
        Self::search(Searched::Folders(Vec::new()))
    }

    fn search(searched: Searched) -> Result<Self> {
        let stock = registry::stock();
        let mut entries = Vec::new();
        match &searched {
            Searched::Only(file) => {
                registry::read(file, &folders::of_executable(), &stock, &mut entries)?;
            }
            Searched::Folders(folders) => {
                entries = built_in::entries(&stock);
                for (rank, folder) in folders.iter().enumerate().rev() {
                    for file in folders::registries_in(folder)? {
                        registry::read(&file, &folders[rank..], &stock, &mut entries)?;
                    }
                }
            }
        }
        entries.reverse();
        let opened = entries.iter().map(|_| OnceLock::new()).collect();
        Ok(Self { entries, opened, stock, searched, is_embedded: false })
    }

    /// The same plugins, whose messages give the cures of a program that links the library.
    pub fn embedded(self) -> Self {
        Self { is_embedded: true, ..self }
    }

    /// Loads a library and gives it precedence for the machines that it serves.
    pub fn prefer(&mut self, library: &Path) -> Result<()> {
        let plugin = Arc::new(Plugin::load(library, None)?);
        let entry = RegistryEntry {
            name: plugin.sheet().name.to_ascii_lowercase(),
            machines: plugin.machines(),
            source: Source::Library(vec![library.to_owned()]),
            place: "the command line".to_owned(),
        };
        self.entries.insert(0, entry);
        self.opened.insert(0, Ok(plugin).into());
        Ok(())
    }

    /// The plugin that serves this `e_machine`. The error is one line, and says what to do.
    pub fn for_machine(&self, e_machine: u16) -> Result<Arc<Plugin>> {
        let index = self.chosen(e_machine).ok_or_else(|| self.not_installed(e_machine))?;
        let plugin = self.open(index)?;
        ensure!(
            plugin.sheet().abis.iter().any(|abi| abi.elf.machines.contains(&e_machine)),
            "the plugin from {} does not serve {}: correct {}",
            plugin.origin(),
            self.describe(e_machine),
            self.entries[index].place,
        );
        Ok(plugin)
    }

    /// The `e_machine` of a name as uname, perf or a user spells it.
    pub fn machine_named(&self, name: &str) -> Option<u16> {
        let name = name.trim().to_ascii_lowercase();
        let machines = || self.known().flat_map(|entry| &entry.machines);
        let machine = machines()
            .find(|machine| machine.names.contains(&name))
            .or_else(|| self.known().find(|entry| entry.name == name)?.machines.first())
            .or_else(|| machines().find(|machine| machine.has_pattern_for(&name)));
        machine.map(|machine| machine.e_machine)
    }

    /// The name of the plugin for this `e_machine`, whether or not it is installed.
    pub fn family_of(&self, e_machine: u16) -> Option<&str> {
        let chosen = self.chosen(e_machine).map(|index| &self.entries[index]);
        let entry = chosen.or_else(|| self.known().find(|entry| entry.serves(e_machine)))?;
        Some(&entry.name)
    }

    /// Every entry that was found, strongest first.
    pub fn entries(&self) -> &[RegistryEntry] {
        &self.entries
    }

    /// The plugins that the project ships, and for whose machines no entry was found.
    pub fn missing(&self) -> impl Iterator<Item = &RegistryEntry> {
        let is_found = |machine: &MachineEntry| {
            self.entries.iter().any(|entry| entry.serves(machine.e_machine))
        };
        self.stock.iter().filter(move |entry| !entry.machines.iter().any(is_found))
    }

    /// The names of the plugins that were found or that the project ships, each once.
    pub fn names(&self) -> Vec<&str> {
        let names: BTreeSet<_> = self.known().map(|entry| entry.name.as_str()).collect();
        names.into_iter().collect()
    }

    fn known(&self) -> impl Iterator<Item = &RegistryEntry> {
        self.entries.iter().chain(&self.stock)
    }

    /// The index of the entry that is used for this `e_machine`.
    pub fn chosen(&self, e_machine: u16) -> Option<usize> {
        (0..self.entries.len()).find(|&index| {
            self.entries[index].serves(e_machine) && self.disabled_by(index).is_none()
        })
    }

    /// The entry that disables the one at `index`: itself, or a stronger one of the same name.
    pub fn disabled_by(&self, index: usize) -> Option<&RegistryEntry> {
        let name = &self.entries[index].name;
        let disables = |entry: &&RegistryEntry| {
            entry.name == *name && matches!(entry.source, Source::Disabled)
        };
        self.entries[..=index].iter().find(disables)
    }

    /// The plugin of the entry at `index`.
    fn open(&self, index: usize) -> Result<Arc<Plugin>> {
        let entry = &self.entries[index];
        let opened = self.opened[index].get_or_init(|| {
            open_entry(entry).map(Arc::new).map_err(|cause| {
                let cure = match entry.source {
                    Source::BuiltIn(_) => "reinstall xunwind".to_owned(),
                    _ => format!("reinstall it, or correct {}", entry.place),
                };
                one_line(&format!("cannot load the {} plugin: {cause:#}; {cure}", entry.name))
            })
        });
        opened.clone().map_err(|message| anyhow!(message))
    }

    /// Where registries were looked for, strongest first.
    fn searched(&self) -> String {
        match &self.searched {
            Searched::Only(file) => file.display().to_string(),
            Searched::Folders(folders) if folders.is_empty() => "the built-in plugins".into(),
            Searched::Folders(folders) => format!("{} or the built-in plugins", listed(folders)),
        }
    }

    fn describe(&self, e_machine: u16) -> String {
        let machines = self.known().flat_map(|entry| &entry.machines);
        let mut names = machines.filter(|m| m.e_machine == e_machine).flat_map(|m| &m.names);
        match names.next() {
            Some(name) => format!("{name} (e_machine {e_machine})"),
            None => format!("e_machine {e_machine}"),
        }
    }

    fn not_installed(&self, e_machine: u16) -> NotInstalled {
        let machine = self.describe(e_machine);
        let mut serving = (0..self.entries.len()).filter(|&n| self.entries[n].serves(e_machine));
        if let Some(RegistryEntry { name, place, .. }) = serving.find_map(|n| self.disabled_by(n)) {
            return NotInstalled(one_line(&format!(
                "no plugin for {machine}: the {name} plugin is disabled at {place}; \
                 remove `enabled = false` there"
            )));
        }
        let cure = match (self.family_of(e_machine), &self.searched) {
            (Some(name), Searched::Only(_)) if self.is_embedded => {
                format!("add the {name} plugin (xunwind-arch-{name}) to that file")
            }
            (Some(name), _) if self.is_embedded => {
                format!("build xunwind with its Cargo feature `{name}`")
            }
            (Some(name), Searched::Only(_)) => format!(
                "add the {name} plugin (xunwind-arch-{name}) to that file, \
                 or run without --registry and {REGISTRY_VARIABLE}"
            ),
            (Some(name), _) => format!("install the {name} plugin (xunwind-arch-{name})"),
            (None, _) => "xunwind ships none, so register a third party's or write one".to_owned(),
        };
        NotInstalled(one_line(&format!("no plugin for {machine} in {}: {cure}", self.searched())))
    }
}

fn open_entry(entry: &RegistryEntry) -> Result<Plugin> {
    match &entry.source {
        Source::BuiltIn(header) => Plugin::new(header, None),
        Source::Disabled => Err(anyhow!("it is disabled")),
        Source::Library(candidates) => {
            let path = candidates.iter().find(|path| path.exists());
            let path = path.with_context(|| format!("no such file: {}", listed(candidates)))?;
            log::debug!(
                "loading the {} plugin from {}",
                entry.name,
                one_line(&path.to_string_lossy())
            );
            Plugin::load(path, Some(&entry.name))
        }
    }
}

fn listed(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ")
}

/// Makes text printable: paths and messages from libraries can hold line ends and terminal escapes.
pub fn one_line(text: &str) -> String {
    xunwind_model::text::printable(text.trim().as_bytes()).into_owned()
}
