//! Makes the fixtures of data-type profiling: small programs, each with a key that says what its
//! instructions really touched. See `docs/types.md`.
//!
//! The key owes nothing to xunwind or to debug information. The program reports where its objects
//! lie, qemu gives the registers at each instruction, and objdump gives the operands.

mod objects;
mod operands;

use crate::binary::Binary;
use crate::gdb::Debugger;
use crate::{run, write_archive};
use anyhow::{Context, Result, ensure};
use objects::Objects;
use operands::{Cpu, Registers};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;
use tempfile::TempDir;
use xunwind_tests::product::workspace;

/// Each build's source, its compiler's name, and the rest of its name, which gives its flags.
const BUILDS: &[(&str, &str, &[&str])] = &[
    ("forms.c", "gcc", &["O0", "O2", "O2-fixed", "O2-shared", "O2-shared-initial", "O2-dwarf4"]),
    ("forms.c", "clang", &["O2", "O2-shared"]),
    ("depot.c", "gcc", &["O0", "O1", "O2", "O3-fixed", "Os-shared"]),
    ("depot.c", "clang", &["O0", "O2", "O3-fixed", "Os-shared"]),
    ("shapes.cpp", "clang", &["O0", "O2"]),
];
/// For x86-64 alone.
const NATIVE_BUILDS: &[(&str, &str, &[&str])] = &[
    ("forms.c", "gcc", &["O2-shared-descriptors", "O2-split", "O2-lto"]),
    ("shapes.cpp", "gcc", &["O2", "O2-typeunits", "O2-typeunits-dwarf4"]),
    ("swarm.rs", "rustc", &["O3-fixed"]),
];

pub fn make() -> Result<()> {
    let files = std::thread::scope(|scope| {
        let threads =
            [Cpu::X86_64, Cpu::Aarch64, Cpu::Ppc64le].map(|cpu| scope.spawn(move || make_for(cpu)));
        threads
            .map(|thread| thread.join().expect("no panic"))
            .into_iter()
            .collect::<Result<Vec<_>>>()
    });
    write_archive("types", &files?.concat())
}

/// Each file's path in the archive, and its bytes.
fn make_for(cpu: Cpu) -> Result<Vec<(String, Vec<u8>)>> {
    let mut files = Vec::new();
    let native = if cpu == Cpu::X86_64 { NATIVE_BUILDS } else { &[] };
    for &(source, compiler, variants) in BUILDS.iter().chain(native) {
        for variant in variants {
            let program = source.split('.').next().unwrap_or(source);
            let name = format!("types/{}-{program}-{compiler}-{variant}", cpu.uname());
            let folder = TempDir::new()?;
            let folder = folder.path();
            let traced = compile(cpu, source, compiler, variant, folder)?;
            let key = trace(cpu, folder, traced).with_context(|| format!("cannot trace {name}"))?;
            println!("{name}: {} instructions", key.lines().count() - 1);
            files.push((format!("{name}/key"), key.into_bytes()));
            files.push((format!("{name}/workload"), fs::read(folder.join(traced))?));
            files.extend(
                fs::read(folder.join("workload.dwo"))
                    .map(|bytes| (format!("{name}/workload.dwo"), bytes)),
            );
        }
    }
    Ok(files)
}

/// Builds `program`, and returns the name of the file that holds the workload.
fn compile(
    cpu: Cpu,
    source: &str,
    compiler: &str,
    variant: &str,
    folder: &Path,
) -> Result<&'static str> {
    for file in [source, "harness.c", "harness.h"] {
        fs::copy(workspace().join("tests/recipe/types/programs").join(file), folder.join(file))?;
    }
    let has = |word| variant.split('-').any(|part| part == word);
    let flag = |word, flag| if has(word) { flag } else { "" };
    let (triple, level, here) = (cpu.triple(), &variant[1..2], folder.display());
    let (code, linking) = match (has("shared"), has("fixed")) {
        (true, _) => ("-fPIC", "-pie"),
        (_, true) => ("-fno-pie", "-no-pie"),
        _ => ("-fPIE", "-pie"),
    };
    let flags = [
        &format!("-O{level} -g -w {code} -fno-exceptions -fno-rtti -ffile-prefix-map={here}=/src"),
        flag("initial", "-ftls-model=initial-exec"),
        flag("descriptors", "-mtls-dialect=gnu2"),
        flag("dwarf4", "-gdwarf-4"),
        flag("split", "-gsplit-dwarf"),
        flag("typeunits", "-fdebug-types-section"),
        flag("lto", "-flto"),
    ]
    .join(" ");
    let command = match compiler {
        "gcc" => format!("{triple}-gcc {flags} -c"),
        "clang" => format!("clang-19 --target={triple} {flags} -c"),
        _ => format!(
            "rustc --edition 2024 --crate-type lib --emit obj -g -Copt-level={level} -Cpanic=abort --remap-path-prefix={here}=/src"
        ),
    };
    run(folder, &format!("{command} {source} -o workload.o"))?;
    run(folder, &format!("{triple}-gcc -O1 -fPIE -c harness.c"))?;
    // Rust's panics are never reached, and are left unresolved.
    let link = format!(
        "{triple}-gcc {} -Wl,--build-id,-z,now,-z,max-page-size=4096",
        if has("lto") { &flags } else { "" }
    );
    let program =
        format!("{link} {linking} -Wl,--unresolved-symbols=ignore-all -o program harness.o");
    if !has("shared") {
        return run(folder, &format!("{program} workload.o")).map(|()| "program");
    }
    run(folder, &format!("{link} -shared -o library.so workload.o"))?;
    run(folder, &format!("{program} ./library.so")).map(|()| "library.so")
}

/// The key: the machine, the mapping, and for each instruction that touched an object its address,
/// its function, a data address, and the answers that were right every time that it ran.
fn trace(cpu: Cpu, folder: &Path, traced: &str) -> Result<String> {
    let mut qemu = Command::new(format!("qemu-{}", cpu.uname()));
    qemu.env_clear().args(["-L", &format!("/usr/{}", cpu.triple())]);
    let mut debugger = Debugger::start(&mut qemu, folder, "program")?;
    debugger.read_description()?;
    let (program, workload) = (fs::read(folder.join("program"))?, fs::read(folder.join(traced))?);
    let program = Binary::new(&program, debugger.load_bias()?)?;
    let [begin, end, note, part] =
        ["begin", "end", "note", "part"].map(|name| program.address(name));
    let (end, note, part) = (end?, note?, part?);
    debugger.run_to(begin?, 0)?;
    let mut workload = Binary::new(&workload, 0)?;
    workload.bias =
        Registers::new(cpu, debugger.registers()?).argument(0) - workload.address("workload")?;

    let instructions = operands::disassemble(cpu, &folder.join(traced))?;
    let mut objects = Objects::default();
    let mut keyed: BTreeMap<u64, (u64, BTreeSet<String>)> = BTreeMap::new();
    let mut unkeyed = BTreeSet::new();
    loop {
        let registers = Registers::new(cpu, debugger.registers()?);
        let (pc, argument) = (registers.pc(), |n| registers.argument(n));
        let mut text = |n| debugger.memory(argument(n), 64).map(|bytes| until_nul(&bytes));
        match pc {
            entered if entered == end => break,
            entered if entered == note => {
                objects.note(argument(0), text(1)?, argument(2), argument(3));
            }
            entered if entered == part => {
                objects.part(text(0)?, argument(1), text(2)?, argument(3), argument(4));
            }
            _ => {}
        }
        let stated = pc.wrapping_sub(workload.bias);
        if let Some(address) = instructions
            .get(&stated)
            .and_then(|instruction| registers.address(&instruction.text, workload.bias))
        {
            let answers = objects.answers(address);
            if answers.is_empty() {
                unkeyed.insert(stated);
            }
            let (_, right) = keyed.entry(stated).or_insert((address, answers.clone()));
            right.retain(|answer| answers.contains(answer));
        }
        ensure!(debugger.step()?, "the program ended early");
    }

    let map = workload.mappings("").next().context("no code")?;
    let mut key = format!(
        "{} {:x} {:x} {:x} {:x}\n",
        cpu.uname(),
        workload.bias,
        map.start,
        map.size,
        map.file_offset
    );
    for (stated, (address, answers)) in keyed.iter().filter(|(stated, _)| !unkeyed.contains(stated))
    {
        let answers: Vec<_> = answers.iter().map(String::as_str).collect();
        writeln!(
            key,
            "{stated:x}\t{}\t{address:x}\t{}",
            instructions[stated].function,
            answers.join("\t")
        )?;
    }
    Ok(key)
}

fn until_nul(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}
