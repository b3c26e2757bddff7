//! The part of `xunwind plugins check` that tries a plugin on real files.

use super::input::InputArgs;
use super::reader::Reader;
use crate::outputs::fold;
use crate::plugin_check;
use crate::profile::{Keep, ProfileBuilder, Query, View};
use anyhow::{Context, Result};
use std::fs;
use std::path::Path;
use xunwind_debuginfo::dwarf::Detail;
use xunwind_debuginfo::elf::ElfFile;
use xunwind_engine::images::{Binary, Locator, Machine};
use xunwind_engine::plugins::Plugin;
use xunwind_model::text::printable_path;

/// `expect` is a file of the folded stacks that the inputs should give.
pub fn findings(library: &Path, expect: Option<&Path>, input: &InputArgs) -> Result<Vec<String>> {
    let mut reader = input.reading.reader(Detail::Functions)?;
    reader.prefer(library)?;
    let is_ours = |plugin: &Plugin| plugin.origin() == printable_path(library);
    let mut findings = Vec::new();
    if let Some(path) = &input.reading.exe {
        let file =
            ElfFile::open(path).with_context(|| format!("--exe {}", printable_path(path)))?;
        let machine = Machine::undeclared(reader.plugins.clone(), Default::default());
        let abi = machine.abi_of(&file).filter(|abi| is_ours(&abi.plugin)).cloned();
        let locator = Locator::new(reader.settings.engine.paths.clone());
        findings = plugin_check::findings_in_binary(&Binary::new(file, path, abi, locator.into()));
    }
    match expect {
        Some(expected) if findings.is_empty() => compare_stacks(&reader, input, expected, is_ours),
        _ => Ok(findings),
    }
}

fn compare_stacks(
    reader: &Reader,
    input: &InputArgs,
    expected: &Path,
    is_ours: impl Fn(&Plugin) -> bool,
) -> Result<Vec<String>> {
    let name = printable_path(expected);
    let expected = fs::read_to_string(expected).with_context(|| format!("cannot read {name}"))?;
    let mut builder = ProfileBuilder::new(Keep::Totals);
    let mut is_used = false;
    let mut findings = Vec::new();
    for input in reader.choose(&input.paths())? {
        reader.analyse(&input, |analysis| {
            let (summary, engine) = (builder.add(analysis)?, &analysis.engine);
            is_used |= engine.images().machine.plugins_in_use().any(|plugin| is_ours(plugin));
            for (_, module) in engine.modules_with_frames() {
                let binary = engine.images().binary(module).ok();
                let ours = binary
                    .filter(|binary| binary.abi.as_ref().is_some_and(|abi| is_ours(&abi.plugin)));
                findings.extend(ours.into_iter().flat_map(plugin_check::findings_in_binary));
            }
            Ok(((), summary))
        })?;
    }
    if !is_used {
        return Ok(vec!["its sheet does not serve the recording's e_machine".into()]);
    }
    findings.sort();
    let mut found = Vec::new();
    fold::write(&View::new(&builder.finish().into(), &Query::default()), &mut found)?;
    let differences = plugin_check::differences(&expected, &String::from_utf8(found)?);
    findings.extend(differences.context(name.into_owned())?);
    Ok(findings)
}
