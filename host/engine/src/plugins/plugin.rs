//! A loaded plugin: its sheet, and its hooks in plain Rust types.

use super::{MachineEntry, loader, one_line, validate};
use abi_stable::library::LibHeader;
use abi_stable::sabi_types::VersionNumber;
use abi_stable::std_types::RString;
use anyhow::{Context, Result, anyhow, bail};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use xunwind_plugin_api::boundary::{Guarded, HooksRef};
use xunwind_plugin_api::{
    Abi, CallSite, Disassembly, Facts, Image, Instruction, Rule, RuleQuery, SampledState, Seed,
    Sheet, Site, Stub,
};

/// A hook panicked, so its answer is lost. The plugin can still be asked other questions.
#[derive(Clone, Debug)]
pub struct HookPanic(Box<str>);

impl fmt::Display for HookPanic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for HookPanic {}

/// An architecture, from a library or built in.
pub struct Plugin {
    sheet: Sheet,
    /// For each ABI of the sheet.
    facts: Vec<Facts>,
    hooks: HooksRef,
    interface_version: VersionNumber,
    library: Option<PathBuf>,
    first_panic: OnceLock<HookPanic>,
}

impl Plugin {
    /// Opens a library. `name` chooses the plugin if it holds several.
    pub(super) fn load(path: &Path, name: Option<&str>) -> Result<Self> {
        xunwind_debuginfo::mapped::note_input(path);
        loader::open(path, name)
            .and_then(|header| Self::new(header, Some(path)))
            .with_context(|| path.display().to_string())
    }

    /// Opens a library even if its sheet has [`Self::faults`], so that all of them can be listed.
    pub fn load_unvalidated(path: &Path) -> Result<Self> {
        Self::unvalidated(loader::open(path, None)?, Some(path))
    }

    /// What is wrong with its sheet, in plain words. The host cannot use a plugin that has any.
    pub fn faults(&self) -> Vec<String> {
        validate::faults(&self.sheet, &self.facts)
    }

    pub(super) fn new(header: &'static LibHeader, library: Option<&Path>) -> Result<Self> {
        let plugin = Self::unvalidated(header, library)?;
        if let Some(fault) = plugin.faults().first() {
            bail!("its sheet is wrong: {fault}");
        }
        Ok(plugin)
    }

    fn unvalidated(header: &'static LibHeader, library: Option<&Path>) -> Result<Self> {
        let hooks = loader::hooks(header)?;
        let sheet = hooks.sheet()().into_result();
        let sheet = sheet.map_err(|message| anyhow!("it panicked in `sheet`: {message}"))?;
        let facts = sheet.abis.iter().map(|abi| match hooks.facts() {
            Some(hook) => hook(abi).into_result().map(Facts::from),
            None => Ok(Facts::default()),
        });
        let facts = facts.collect::<Result<_, _>>();
        Ok(Self {
            facts: facts.map_err(|message| anyhow!("it panicked in `facts`: {message}"))?,
            sheet,
            hooks,
            interface_version: header.version_strings().parsed()?,
            library: library.map(Path::to_owned),
            first_panic: OnceLock::new(),
        })
    }

    /// Its data. Every ABI has a layout, slots are below 64 and columns below `Registers::COLUMNS`.
    pub fn sheet(&self) -> &Sheet {
        &self.sheet
    }

    /// Each ABI of its sheet, with its facts.
    pub fn abis(&self) -> impl Iterator<Item = (&Abi, &Facts)> {
        self.sheet.abis.iter().zip(&self.facts)
    }

    /// The machines on its sheet, named after their ABIs.
    pub(super) fn machines(&self) -> Vec<MachineEntry> {
        let mut machines = Vec::new();
        for abi in &self.sheet.abis {
            for &e_machine in &abi.elf.machines {
                let names = vec![abi.name.to_ascii_lowercase()];
                machines.push(MachineEntry { e_machine, names });
            }
        }
        machines
    }

    /// The version of `xunwind-plugin-api` that it was built with.
    pub fn interface_version(&self) -> VersionNumber {
        self.interface_version
    }

    /// The path of its library, or `built in`.
    pub fn origin(&self) -> String {
        self.library.as_ref().map_or("built in".into(), |path| one_line(&path.to_string_lossy()))
    }

    /// The first panic of any hook. Panics print nothing, so report this one when the work is done.
    pub fn first_panic(&self) -> Option<&HookPanic> {
        self.first_panic.get()
    }

    /// Corrects the state that an unwind starts from.
    #[inline]
    pub fn initial_registers(
        &self,
        abi: &Abi,
        sample: &SampledState<'_>,
        seed: &mut Seed,
    ) -> Result<(), HookPanic> {
        self.answer("initial_registers", self.hooks.initial_registers()(abi, sample, seed))
    }

    /// The rules that may hold at a site, best first.
    pub fn rules(
        &self,
        abi: &Abi,
        image: &Image<'_>,
        query: &RuleQuery,
    ) -> Result<Vec<Rule>, HookPanic> {
        self.answer("rules", self.hooks.rules()(abi, image, query)).map(Into::into)
    }

    /// Whether a caller's site follows a call, or `None` if the plugin cannot tell.
    pub fn call_before(
        &self,
        abi: &Abi,
        image: &Image<'_>,
        site: &Site,
    ) -> Result<Option<CallSite>, HookPanic> {
        self.answer("call_before", self.hooks.call_before()(abi, image, site)).map(Into::into)
    }

    /// The binary's PLT entries and other code that no symbol names. None is empty.
    pub fn stubs(&self, abi: &Abi, image: &Image<'_>) -> Result<Vec<Stub>, HookPanic> {
        let stubs = self.answer("stubs", self.hooks.stubs()(abi, image))?;
        Ok(stubs.into_iter().filter(|stub| stub.start < stub.end).collect())
    }

    /// The instruction at `address`. Its length is never 0.
    pub fn decode(
        &self,
        abi: &Abi,
        image: &Image<'_>,
        address: u64,
    ) -> Result<Option<Instruction>, HookPanic> {
        let decoded = self.answer("decode", self.hooks.decode()(abi, image, address))?;
        Ok(decoded.into_option().map(Instruction::from).filter(|decoded| decoded.length > 0))
    }

    /// The text of the instruction at `address`, if the plugin has a disassembler that knows it.
    /// Its length is never 0.
    pub fn disassemble(
        &self,
        abi: &Abi,
        image: &Image<'_>,
        address: u64,
    ) -> Result<Option<Disassembly>, HookPanic> {
        let Some(hook) = self.hooks.disassemble() else { return Ok(None) };
        let text = self.answer("disassemble", hook(abi, image, address))?;
        Ok(text.into_option().filter(|text| text.length > 0))
    }

    #[inline]
    fn answer<T>(&self, hook: &str, answer: Guarded<T>) -> Result<T, HookPanic> {
        answer.into_result().map_err(|message| self.panicked(hook, &message))
    }

    #[cold]
    fn panicked(&self, hook: &str, message: &RString) -> HookPanic {
        let message = format!("the {} plugin panicked in `{hook}`: {message}", self.sheet.name);
        let panic = HookPanic(one_line(&message).into());
        self.first_panic.get_or_init(|| panic.clone());
        panic
    }
}

impl fmt::Debug for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.sheet.name, self.origin())
    }
}
