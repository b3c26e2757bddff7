//! The example plugin's fixtures: a trace of every instruction, and a recording with its stacks.

use crate::{make_example, make_fixture, targets};
use anyhow::{Context, Result};
use object::{Object, ObjectSymbol};
use std::collections::BTreeMap;
use std::fs;
use xunwind_tests::product::workspace;

pub const NAME: &str = "m68k";
const FOLDER: &str = "examples/m68k-plugin";
const PERIOD: u64 = 1009;

pub fn make_fixtures() -> Result<()> {
    let target = targets::m68k();
    make_fixture(&target)?;
    let trace = make_example(&target, 4, FOLDER, PERIOD)?;

    let folder = workspace().join(FOLDER);
    let program = fs::read(folder.join("sysroot/usr/bin/wordcount"))?;
    let program = object::File::parse(&*program)?;
    let name = |address: &u64| {
        let mut symbols = program.symbols();
        symbols.find(|it| (it.address()..it.address() + it.size()).contains(address))?.name().ok()
    };
    let mut weights = BTreeMap::<_, u64>::new();
    for truth in trace.truths() {
        let names: Option<Vec<_>> = truth.iter().rev().map(name).collect();
        *weights.entry(names.context("a frame has no symbol")?.join(";")).or_default() += PERIOD;
    }
    let lines = weights.iter().map(|(stack, weight)| format!("wordcount;{stack} {weight}\n"));
    Ok(fs::write(folder.join("expected.folded"), lines.collect::<String>())?)
}
