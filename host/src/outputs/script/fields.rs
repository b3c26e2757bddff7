//! Which parts of a sample are printed.

use clap::ValueEnum;
use std::fmt;
use std::str::FromStr;

/// Under perf's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Field {
    Comm,
    Pid,
    Tid,
    Cpu,
    Tod,
    Time,
    Period,
    Event,
    /// The length of the wait that a context switch begins. perf has no such field.
    Wait,
    Trace,
    Addr,
    Ip,
    Sym,
    Symoff,
    Dso,
    Srcline,
    Uregs,
}

impl fmt::Display for Field {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fields(u32);

impl Fields {
    pub fn all_but(absent: &[Field]) -> Self {
        Self(u32::MAX).without(absent)
    }

    pub fn without(self, absent: &[Field]) -> Self {
        Self(absent.iter().fold(self.0, |bits, &field| bits & !(1 << field as u32)))
    }

    #[inline]
    pub fn has(self, field: Field) -> bool {
        self.0 >> field as u32 & 1 != 0
    }
}

/// The argument of `-F`: the fields to print, or changes to the usual ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    replaces_usual: bool,
    added: Fields,
    removed: Fields,
}

impl Selection {
    /// Whether the field was asked for by name.
    pub fn names(&self, field: Field) -> bool {
        self.added.has(field)
    }

    pub fn applied_to(&self, usual: Fields) -> Fields {
        let kept = if self.replaces_usual { 0 } else { usual.0 };
        Fields(kept & !self.removed.0 | self.added.0)
    }

    pub fn with(self, field: Field) -> Self {
        Self { added: Fields(self.added.0 | 1 << field as u32), ..self }
    }

    /// Both selections, one after the other.
    pub fn then(self, later: Self) -> Self {
        Self {
            replaces_usual: self.replaces_usual || later.replaces_usual,
            added: Fields(self.added.0 & !later.removed.0 | later.added.0),
            removed: Fields(self.removed.0 | later.removed.0),
        }
    }
}

impl FromStr for Selection {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut selection = Self::default();
        for item in list.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let name = item.strip_prefix(['+', '-']).unwrap_or(item);
            let field = Field::from_str(name, true).map_err(|_| {
                let known: Vec<_> = Field::value_variants().iter().map(Field::to_string).collect();
                format!("{name} is not one of {}", known.join(", "))
            })?;
            let (field, none) = (Fields(1 << field as u32), Fields::default());
            let (added, removed) =
                if item.starts_with('-') { (none, field) } else { (field, none) };
            selection = selection.then(Self { replaces_usual: name == item, added, removed });
        }
        if selection == Self::default() { Err("it names no field".into()) } else { Ok(selection) }
    }
}
