//! Makes the fixtures and the bundled example: see `docs/testing.md`.
//!
//! `cargo run -p xunwind-tests [NAME...]`, where a name is a target, `example`, `picture` or `types`. None means all.
//! `with-libc TARGET FOLDER` instead steps a program with the target's C library, for a test.

mod binary;
mod cpu;
mod csky;
mod gdb;
mod m68k;
mod picture;
mod process;
mod stepper;
mod targets;
mod types;

use anyhow::{Context, Result, ensure};
use process::LIBRARY;
use std::fs;
use std::path::Path;
use std::process::Command;
use stepper::Keep;
use targets::{Loading, Signals, Target};
use tempfile::TempDir;
use xunwind_tests::product::workspace;
use xunwind_tests::{Event, PerfData, Sample, Trace, fixtures};

const FREESTANDING: &str = "-ffreestanding -nostdlib -fno-stack-protector -w -Wl,--build-id \
    -Wl,--eh-frame-hdr -Wl,-z,max-page-size=16384 -Wl,-z,noexecstack";

fn main() -> Result<()> {
    let names: Vec<String> = std::env::args().skip(1).collect();
    let targets = targets::all();
    if let [job, name, folder] = &names[..]
        && job == "with-libc"
    {
        let target = targets.iter().find(|target| target.name == name);
        return step_with_libc(target.context("there is no such target")?, folder.as_ref());
    }
    for name in &names {
        let known = ["example", "picture", "types", csky::NAME, m68k::NAME].contains(&&**name)
            || targets.iter().any(|target| target.name == name);
        ensure!(known, "no target is named {name}");
    }
    let wanted = |name: &str| names.is_empty() || names.iter().any(|wanted| wanted == name);
    if wanted("types") {
        types::make()?;
    }
    if wanted(m68k::NAME) {
        m68k::make_fixtures()?;
    }
    for target in &targets {
        if wanted(target.name) {
            make_fixture(target)?;
        }
        if target.name == "s390x" && wanted("example") {
            copy_sources("examples/s390x")?;
            make_example(target, 22, "examples/s390x", 293)?;
        }
    }
    if wanted("picture") {
        picture::make()?;
    }
    if wanted(csky::NAME) { csky::make_fixture() } else { Ok(()) }
}

/// Runs a command, whose words hold no spaces, in `folder`.
fn run(folder: &Path, line: &str) -> Result<()> {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().context("an empty command")?);
    let status = command.args(words).current_dir(folder).status();
    ensure!(status.with_context(|| format!("cannot run {line}"))?.success(), "failed: {line}");
    Ok(())
}

/// A folder with the programs' sources, and the flags that keep its path out of what is built.
fn workshop() -> Result<(TempDir, String)> {
    let folder = TempDir::new()?;
    for source in fs::read_dir(workspace().join("tests/recipe/programs"))? {
        let source = source?;
        fs::copy(source.path(), folder.path().join(source.file_name()))?;
    }
    let flags = format!("{FREESTANDING} -ffile-prefix-map={}=/src", folder.path().display());
    Ok((folder, flags))
}

fn compile(target: &Target, compiler: &str, folder: &Path) -> Result<()> {
    let signals = if target.signals == Signals::None { "" } else { "-DSIGNALS" };
    let program = format!("{compiler} {signals} -Wl,-e,_start -o walk walk.c");
    let library = format!("{compiler} -fPIC -shared -o {LIBRARY} library.c");
    let fixed = format!("{program} library.c -static -fno-pie -no-pie");
    let dynamic = format!("{program} {LIBRARY} -fPIE -pie -Wl,-z,lazy");
    match target.loading {
        Loading::Dynamic(_) => {
            run(folder, &library)?;
            run(folder, &dynamic)
        }
        Loading::BoundByRecipe => {
            run(folder, &format!("{library} -DINTERPRETER -Wl,-e,never_run"))?;
            run(folder, &format!("{dynamic} -Wl,--dynamic-linker=./{LIBRARY}"))
        }
        Loading::Static => run(folder, &fixed),
        Loading::Widened => {
            run(folder, &fixed)?;
            let widened = binary::widen(&fs::read(folder.join("walk"))?)?;
            // A copy keeps the permission to execute.
            fs::copy(folder.join("walk"), folder.join("widened"))?;
            Ok(fs::write(folder.join("widened"), widened)?)
        }
    }
}

fn make_fixture(target: &Target) -> Result<()> {
    let mut files = Vec::new();
    for build in target.builds() {
        let name = format!("{}/{}", target.name, build.name);
        let (folder, flags) = workshop()?;
        let folder = folder.path();
        compile(target, &format!("{} {flags}", build.command), folder)?;
        let trace = stepper::trace(target, folder, "walk", &format!("/{name}"), Keep::OneIn(1))
            .with_context(|| format!("cannot trace {name}"))?;
        // The program ends in `finish`, called from `never_returns`, `walk` and `_start`.
        let depth = trace.steps.last().map(|step| step.callers.len());
        ensure!(depth == Some(3), "{name}: the call stack ends at depth {depth:?}");
        println!("{name}: {} instructions", trace.steps.len());
        fs::write(folder.join("trace"), trace.to_string())?;
        for file in ["walk", LIBRARY, "trace"].into_iter().filter(|file| folder.join(file).exists())
        {
            files.push((format!("{name}/{file}"), fs::read(folder.join(file))?));
        }
    }
    write_archive(target.name, &files)
}

fn step_with_libc(target: &Target, folder: &Path) -> Result<()> {
    fs::copy(workspace().join("tests/recipe/programs/with_libc.c"), folder.join("with_libc.c"))?;
    run(folder, &format!("{} -O2 -g -static -o with_libc with_libc.c -lm", target.compiler))?;
    let trace = stepper::trace(target, folder, "with_libc", "", Keep::NewPairs)?;
    Ok(fs::write(folder.join("trace"), trace.to_string())?)
}

fn write_archive(target: &str, files: &[(String, Vec<u8>)]) -> Result<()> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, path, &bytes[..])?;
    }
    let compressed = zstd::bulk::compress(&archive.into_inner()?, 19)?;
    Ok(fs::write(fixtures::archive(target), compressed)?)
}

/// Puts an example's sources in its sysroot, at the path that its debug information names.
fn copy_sources(example: &str) -> Result<()> {
    let folder = workspace().join(example).join("sysroot/src");
    fs::create_dir_all(&folder)?;
    for name in ["wordcount.c", "system.h"] {
        fs::copy(workspace().join("tests/recipe/programs").join(name), folder.join(name))?;
    }
    Ok(())
}

/// Writes a recording and its sysroot to `destination`, with a sample every `period` instructions.
fn make_example(target: &Target, e_machine: u16, destination: &str, period: u64) -> Result<Trace> {
    const PID: u32 = 4242;
    let (folder, flags) = workshop()?;
    let compiler = &target.compiler;
    run(folder.path(), &format!("{compiler} {flags} -O2 -g -static -o wordcount wordcount.c"))?;
    let keep = Keep::OneIn(period as usize);
    let trace = stepper::trace(target, folder.path(), "wordcount", "/usr/bin", keep)?;

    let dwarf = Event::dwarf(trace.machine.full_mask, 8192);
    let name = "instructions".into();
    let event = Event { name, kind: 0, config: 1, period, pads_dumps: false, ..dwarf };
    let mut recording = PerfData::new(trace.big_endian, event);
    recording.arch(target.uname).e_machine(e_machine, 0);
    trace.start_process(&mut recording, PID);
    for sample in trace.samples(PID) {
        recording.sample(&Sample { period, ..sample });
    }
    let example = workspace().join(destination);
    fs::create_dir_all(example.join("sysroot/usr/bin"))?;
    fs::write(
        example.join("sysroot/usr/bin/wordcount"),
        fs::read(folder.path().join("wordcount"))?,
    )?;
    fs::write(example.join("perf.data"), recording.finished_round().to_file())?;
    println!("example: {} samples", trace.steps.len());
    Ok(trace)
}
