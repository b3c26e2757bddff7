//! The example plugin's fixtures: a trace of every instruction, and a recording and a core with
//! their stacks.

use crate::{make_example, make_fixture, run, targets, workshop};
use anyhow::{Context, Result};
use object::{Object, ObjectSymbol};
use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use xunwind_tests::product::workspace;

pub const NAME: &str = "m68k";
const FOLDER: &str = "examples/m68k-plugin";
const PERIOD: u64 = 1009;

pub fn make_fixtures() -> Result<()> {
    let target = targets::m68k();
    make_fixture(&target)?;
    make_core(&target.compiler)?;
    let trace = make_example(&target, 4, FOLDER, PERIOD)?;

    let folder = workspace().join(FOLDER);
    let program = fs::read(folder.join("sysroot/usr/bin/wordcount"))?;
    let program = object::File::parse(&*program)?;
    let name = |address: &u64| {
        let mut symbols = program.symbols();
        symbols
            .find(|symbol| (symbol.address()..symbol.address() + symbol.size()).contains(address))?
            .name()
            .ok()
    };
    let mut weights = BTreeMap::<_, u64>::new();
    for truth in trace.truths() {
        let names: Option<Vec<_>> = truth.iter().rev().map(name).collect();
        *weights.entry(names.context("a frame has no symbol")?.join(";")).or_default() += PERIOD;
    }
    let lines = weights.iter().map(|(stack, weight)| format!("wordcount;{stack} {weight}\n"));
    Ok(fs::write(folder.join("expected.folded"), lines.collect::<String>())?)
}

/// A core as any plugin's author can have it from qemu-user.
fn make_core(compiler: &str) -> Result<()> {
    let (shop, flags) = workshop()?;
    let (shop, example) = (shop.path(), workspace().join(FOLDER));
    run(shop, &format!("{compiler} {flags} -O2 -g -static -o crash crash.c"))?;
    // A core holds the environment. The filter spares us a core of qemu itself.
    let line = "ulimit -c unlimited; echo 0 >/proc/self/coredump_filter; exec env -i qemu-m68k -s 65536 ./crash";
    Command::new("sh").args(["-c", line]).current_dir(shop).output()?;
    let mut paths = fs::read_dir(shop)?.flatten().map(|entry| entry.path());
    let core = paths
        .find(|path| path.extension() == Some("core".as_ref()))
        .context("qemu left no core")?;
    fs::write(example.join("core.zst"), zstd::bulk::compress(&fs::read(core)?, 19)?)?;
    fs::write(example.join("crash"), fs::read(shop.join("crash"))?)?;
    let stack = "crash;_start;main;descend;descend;descend;with_alloca;store 1\n";
    Ok(fs::write(example.join("core.folded"), stack)?)
}
