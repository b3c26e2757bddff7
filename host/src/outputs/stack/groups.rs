//! Many cores, grouped by their crash.

use super::{Options, json, text};
use crate::inspect::{Inspection, Signature};
use crate::outputs::script::json::{close, member};
use crate::outputs::table::Format;
use crate::pipeline::Analysis;
use indexmap::IndexMap;
use std::cmp::Reverse;
use std::io::{self, Write};

/// How many of a group's cores the text names.
const LISTED_CORES: usize = 5;

pub struct Groups {
    options: Options,
    groups: IndexMap<Signature, Group>,
}

struct Group {
    cores: Vec<String>,
    /// The crash of the first core, as it is printed. No core stays open.
    example: Vec<u8>,
}

impl Groups {
    pub fn new(options: Options) -> Self {
        Self { options, groups: IndexMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn add(&mut self, analysis: &Analysis, inspection: &Inspection<'_>) -> io::Result<()> {
        let signature = Signature::of(inspection);
        if let Some(group) = self.groups.get_mut(&signature) {
            group.cores.push(analysis.name.clone());
            return Ok(());
        }
        let mut example = Vec::new();
        match self.options.format {
            Format::Text => text::write_crash(inspection, &self.options, &mut example)?,
            Format::Json => example = json::crash_members(analysis, inspection, &self.options),
        }
        self.groups.insert(signature, Group { cores: vec![analysis.name.clone()], example });
        Ok(())
    }

    /// The most frequent first.
    pub fn write(mut self, out: &mut dyn Write) -> io::Result<()> {
        self.groups.sort_by_cached_key(|_, group| Reverse(group.cores.len()));
        match self.options.format {
            Format::Text => self.write_text(out),
            Format::Json => self.write_json(out),
        }
    }

    fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let counted = |count: usize, noun: &str| {
            format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
        };
        let total = self.groups.values().map(|group| group.cores.len()).sum();
        writeln!(out, "{} in {}", counted(total, "core"), counted(self.groups.len(), "group"))?;
        for (signature, Group { cores, example }) in &self.groups {
            let mut names = cores[..cores.len().min(LISTED_CORES)].join(", ");
            if cores.len() > LISTED_CORES {
                names += &format!(" and {} more", cores.len() - LISTED_CORES);
            }
            writeln!(
                out,
                "\n{} with signature {}: {names}",
                counted(cores.len(), "core"),
                signature.digest()
            )?;
            out.write_all(example)?;
        }
        Ok(())
    }

    fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut text = b"{\"groups\":[".to_vec();
        for (signature, Group { cores, example }) in &self.groups {
            text.extend(b"\n{");
            member(&mut text, "signature", Some(signature.digest()));
            member(&mut text, "functions", Some(&signature.functions));
            member(&mut text, "cores", Some(cores));
            text.extend(example);
            close(&mut text, b"},");
        }
        close(&mut text, b"\n]}\n");
        out.write_all(&text)
    }
}
