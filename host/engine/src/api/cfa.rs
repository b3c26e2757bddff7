//! The CFI rules at an address, in words.

use super::{Error, Options, invalid_data};
use crate::images::{Binary, Locator, Machine, PluginAbi, SearchPaths};
use crate::plugins::Plugins;
use crate::symbols::demangle;
use anyhow::{Context, Result, anyhow, bail};
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use xunwind_debuginfo::cfi::{CfaRule, ExpressionFormat, RegisterRule};
use xunwind_debuginfo::elf::ElfFile;
use xunwind_model::text::printable_path;
use xunwind_model::warnings::Warnings;
use xunwind_plugin_api::{Column, Value};

/// The call frame information of one binary, of any architecture.
pub struct CallFrames {
    #[doc(hidden)]
    pub binary: Binary,
    #[doc(hidden)]
    pub abi: Arc<PluginAbi>,
}

/// How to find the caller's frame from one address.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FrameRules {
    /// The address, as the binary states it.
    pub address: u64,
    /// The function that holds it and the offset in that, if a symbol says.
    pub symbol: Option<(String, u64)>,
    /// `.eh_frame` or `.debug_frame`.
    pub section: &'static str,
    /// The canonical frame address.
    pub cfa: Cfa,
    /// The register whose rule gives the return address.
    pub return_register: NamedRegister,
    /// Whether the "caller" was interrupted by a signal.
    pub is_signal_frame: bool,
    /// The registers that have a rule, by number. The others keep their values.
    pub registers: Vec<(NamedRegister, Saved)>,
}

/// A register.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NamedRegister {
    /// Its DWARF number.
    pub number: u16,
    /// perf's name for it, or else `rNUMBER`.
    pub name: String,
}

/// The rule for the canonical frame address.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cfa {
    /// A register plus an offset.
    Offset(NamedRegister, i64),
    /// A DWARF expression.
    Expression(Formula),
}

/// Where the caller's value of a register is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Saved {
    /// Nowhere.
    Undefined,
    /// In memory, at this offset from the CFA.
    AtCfa(i64),
    /// It is the CFA plus this offset.
    CfaPlus(i64),
    /// In another register.
    InRegister(NamedRegister),
    /// In memory, at the address that the expression gives.
    AtExpression(Formula),
    /// It is what the expression gives.
    Expression(Formula),
}

/// A DWARF expression.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Formula {
    /// Its encoding; empty if a vendor's opcode stands for it.
    pub bytes: Vec<u8>,
    /// Its operations in words.
    pub text: String,
}

impl CallFrames {
    /// Opens an executable or a library. Its debug file is found as `options` say.
    pub fn open(binary: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        options.check_paths()?;
        Self::with(binary.as_ref(), options.plugins()?, options.settings.paths.clone())
            .map_err(invalid_data)
    }

    /// The rules at an address as the binary states it, or `None` if no CFI covers it.
    pub fn rules_at(&self, address: u64) -> Result<Option<FrameRules>, Error> {
        self.lookup(address).map_err(invalid_data)
    }

    #[doc(hidden)]
    pub fn with(path: &Path, plugins: Arc<Plugins>, paths: SearchPaths) -> Result<Self> {
        let name = printable_path(path);
        let file = ElfFile::open(path).context(name.to_string())?;
        if file.kind == object::elf::ET_REL {
            bail!("{name}: an object file has no addresses until it is linked");
        }
        let warnings = Arc::<Warnings>::default();
        let abi = Machine::undeclared(plugins, warnings.clone()).abi_of(&file).cloned();
        let abi = abi.ok_or_else(|| anyhow!("{name}: {}", warnings.take().join("; ")))?;
        Ok(Self {
            binary: Binary::new(file, path, Some(abi.clone()), Arc::new(Locator::new(paths))),
            abi,
        })
    }

    /// The address of the function with this name, mangled or not, unless there are several.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        let addresses = self.addresses_of(name);
        addresses.first().copied().filter(|_| addresses.len() == 1)
    }

    /// The addresses of all the functions with this name, such as overloads.
    pub fn addresses_of(&self, name: &str) -> Vec<u64> {
        let symbols = self.binary.symbols();
        let is_demangled_name = |raw: &[u8]| {
            let demangled = demangle(raw);
            let Some(rest) = demangled.strip_prefix(name) else { return false };
            // A part that the compiler split off, such as `f(int) (.cold)`, is not the function.
            rest.is_empty() || (rest.starts_with('(') && !rest.contains(" (."))
        };
        let mut starts: Vec<_> = symbols.starts_of(|raw| raw == name.as_bytes()).collect();
        if starts.is_empty() {
            starts.extend(symbols.starts_of(is_demangled_name));
        }
        starts.sort_unstable();
        starts.dedup();
        starts
    }

    #[doc(hidden)]
    pub fn lookup(&self, address: u64) -> Result<Option<FrameRules>> {
        let row = self.binary.row_at(address, &self.abi.sheet).map_err(|_| {
            anyhow!(
                "{}: the CFI for {address:#x} is corrupt",
                printable_path(&self.binary.file.path)
            )
        })?;
        let Some(mut row) = row else { return Ok(None) };
        row.registers.sort_by_key(|(column, _)| *column);
        Ok(Some(FrameRules {
            address,
            symbol: self.symbol_at(address),
            section: row.section.name(),
            cfa: match row.cfa {
                CfaRule::Offset { column, offset } => Cfa::Offset(self.register(column), offset),
                CfaRule::Expression(code) => Cfa::Expression(self.formula(code)),
            },
            return_register: self.register(row.return_column),
            is_signal_frame: row.is_signal_frame,
            registers: row
                .registers
                .iter()
                .map(|&(column, rule)| (self.register(column), self.saved(rule)))
                .collect(),
        }))
    }

    /// The function that holds an address, and the offset into it.
    #[doc(hidden)]
    pub fn symbol_at(&self, address: u64) -> Option<(String, u64)> {
        let function = self.binary.function_at(address).filter(|found| !found.name.is_empty())?;
        Some((demangle(&function.name), address - function.start))
    }

    /// Such as `[sp (13) + 8] + 4`, where brackets stand for a load.
    #[doc(hidden)]
    pub fn spell(&self, value: Value) -> String {
        let base = match value.base() {
            Value::CFA_BASE => "CFA".to_owned(),
            Value::ZERO_BASE => "0".to_owned(),
            column => self.register(column).to_string(),
        };
        let mut text = base;
        for (index, &offset) in value.offsets().iter().enumerate() {
            // There is a load between each two offsets.
            if index > 0 {
                text = format!("[{text}]");
            }
            if offset != 0 {
                text = format!("{text} {}", Signed(offset));
            }
        }
        text
    }

    #[doc(hidden)]
    pub fn register(&self, number: Column) -> NamedRegister {
        let inferred =
            self.abi.facts.inferred_registers.iter().find(|known| known.column == number);
        let name = match inferred {
            Some(register) => register.name.to_string(),
            None => crate::images::register_name(&self.abi.sheet, number),
        };
        NamedRegister { number, name }
    }

    fn saved(&self, rule: RegisterRule<'_>) -> Saved {
        match rule {
            RegisterRule::Undefined => Saved::Undefined,
            RegisterRule::SavedAtExpression(code) => Saved::AtExpression(self.formula(code)),
            RegisterRule::Expression(code) => Saved::Expression(self.formula(code)),
            RegisterRule::Value(value) => match (value.base(), value.offsets()) {
                (Value::CFA_BASE, &[offset, 0]) => Saved::AtCfa(offset),
                (Value::CFA_BASE, &[offset]) => Saved::CfaPlus(offset),
                (column, [0]) if column < Value::ZERO_BASE => {
                    Saved::InRegister(self.register(column))
                }
                _ => Saved::Expression(Formula { bytes: Vec::new(), text: self.spell(value) }),
            },
        }
    }

    fn formula(&self, code: &[u8]) -> Formula {
        use gimli::Operation::*;
        let file = &self.binary.file;
        let format =
            ExpressionFormat { big_endian: file.big_endian, address_size: file.pointer_size() };
        let words = format.operations(code).map(|operation| match operation {
            Ok(RegisterOffset { register, offset, .. }) => {
                format!("{}{offset:+}", self.register(register.0).name)
            }
            Ok(UnsignedConstant { value }) => value.to_string(),
            Ok(SignedConstant { value }) => value.to_string(),
            Ok(PlusConstant { value }) => format!("{value} plus"),
            Ok(Deref { .. }) => "deref".into(),
            Ok(other) => format!("{other:?}").to_lowercase(),
            Err(_) => "?".into(),
        });
        Formula { bytes: code.into(), text: words.collect::<Vec<_>>().join(" ") }
    }
}

impl fmt::Display for FrameRules {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:#x}", self.address)?;
        if let Some((name, offset)) = &self.symbol {
            write!(out, " {name}+{offset:#x}")?;
        }
        writeln!(
            out,
            " ({}{})",
            self.section,
            if self.is_signal_frame { ", signal frame" } else { "" }
        )?;
        match &self.cfa {
            Cfa::Offset(register, offset) => writeln!(out, "CFA = {register} {}", Signed(*offset))?,
            Cfa::Expression(formula) => writeln!(out, "CFA = {{{}}}", formula.text)?,
        }
        for (register, saved) in &self.registers {
            match saved {
                Saved::Undefined => writeln!(out, "{register} is undefined"),
                Saved::AtCfa(offset) => writeln!(out, "{register} = [CFA {}]", Signed(*offset)),
                Saved::CfaPlus(offset) => writeln!(out, "{register} = CFA {}", Signed(*offset)),
                Saved::InRegister(other) => writeln!(out, "{register} = {other}"),
                Saved::AtExpression(formula) => {
                    writeln!(out, "{register} = [{{{}}}]", formula.text)
                }
                Saved::Expression(formula) => writeln!(out, "{register} = {{{}}}", formula.text),
            }?;
        }
        writeln!(out, "the return address is the caller's {}", self.return_register)
    }
}

impl fmt::Display for NamedRegister {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} ({})", self.name, self.number)
    }
}

/// Displays as `+ 8` or `- 8`.
struct Signed(i64);

impl fmt::Display for Signed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", if self.0 < 0 { '-' } else { '+' }, self.0.unsigned_abs())
    }
}
