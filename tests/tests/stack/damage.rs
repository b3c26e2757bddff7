//! Cores that are compressed, truncated, huge or damaged.

use crate::abis::Case;
use crate::{assert_holds, threads};
use fastrand::Rng;
use std::io::Write;
use xunwind_tests::core_file::{Load, NT_FILE, NT_PRSTATUS};
use xunwind_tests::mutation::{self, mutate};
use xunwind_tests::probe::xz;
use xunwind_tests::xunwind;

#[test]
fn a_compressed_or_piped_core_gives_the_same_stack() {
    let mut case = Case::new("ppc");
    // So many zeros shrink by more than is believed of other files.
    let zeros = Load { address: 0x2000_0000, size: 80 << 20, flags: 6, bytes: vec![0; 80 << 20] };
    let file = case.core.to_file();
    case.core.loads.insert(0, zeros);
    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    lz4.write_all(&file).unwrap();
    let zstd = zstd::encode_all(&case.core.to_file()[..], 1).unwrap();
    for packed in [&zstd, &xz(&file), &lz4.finish().unwrap()] {
        assert_eq!(threads(case.stack_of(packed)).0[0].addresses(), case.truth);
    }
    for input in [file, zstd] {
        let piped =
            xunwind(["stack", "--no-inline", "-"]).option("--symfs", case.fixtures.sysroot());
        assert_eq!(threads(piped.stdin(input)).0[0].addresses(), case.truth);
    }
}

#[test]
fn a_truncated_core_gives_what_is_whole() {
    let case = Case::new("arm64");
    let (file, stack_size) = (case.core.to_file(), case.core.loads.last().unwrap().bytes.len());
    for lost in [stack_size - 64, stack_size] {
        let (found, warnings) = threads(case.stack_of(&file[..file.len() - lost]));
        let addresses = found[0].addresses();
        assert!(addresses.len() < case.truth.len() && case.truth.starts_with(&addresses));
        assert_eq!(found[0].stop, "memory-missing");
        assert_holds(&warnings, &["core is truncated", &format!("last {lost} of")]);
    }
    for (size, cause) in [(0, "empty"), (30, "truncated"), (300, "truncated")] {
        assert_holds(&case.stack_of(&file[..size]).exits_with(1).stderr, &["core: ", cause]);
    }
}

#[test]
fn the_count_of_segments_may_be_lost_with_the_end_of_the_file() {
    let case = Case::new("riscv64");
    let mut file = case.core.to_file();
    file[56..58].fill(0xff);
    assert_eq!(threads(case.stack_of(&file)).0[0].addresses(), case.truth);
}

#[test]
fn the_thread_with_the_signal_comes_first_wherever_it_is() {
    let mut case = Case::new("riscv64");
    let mut calm = case.core.notes[0].1.clone();
    (calm[12], calm[32]) = (0, 99);
    case.core.notes.insert(0, (NT_PRSTATUS, calm));
    assert_eq!(Vec::from_iter(threads(case.stack()).0.iter().map(|thread| thread.tid)), [100, 99]);
    assert_holds(&case.stack().succeeds().stdout, &["2 threads 100, 99 (walk):"]);
}

#[test]
fn what_is_no_core_is_named() {
    let case = Case::new("i386");
    let program = std::fs::read(case.fixtures.sysroot().join("i386/O2/walk")).unwrap();
    let mut odd = case.core.clone();
    odd.notes[0].1.truncate(100);
    let unknown = xunwind_tests::core_file::Core { e_machine: 9999, ..case.core.clone() };
    for (bytes, cause) in [
        (program, "an ELF file, but not a core"),
        (b"PERFILE2".to_vec(), "xunwind script"),
        (odd.to_file(), "NT_PRSTATUS of 100 bytes"),
        (unknown.to_file(), "9999"),
    ] {
        assert_holds(&case.stack_of(&bytes).exits_with(1).stderr, &[cause]);
    }
    xunwind(["stack"]).exits_with(2);
    xunwind(["stack", "core", "-p", "1"]).exits_with(2);
}

#[test]
fn damaged_cores_are_survived() {
    let cases = ["x86_64", "arm-thumb", "mips", "sparc64", "s390"].map(Case::new);
    let mut failures = Vec::new();
    for seed in mutation::seeds() {
        let random = &mut Rng::with_seed(seed);
        let case = &cases[random.usize(..cases.len())];
        let mut core = case.core.clone();
        let has_paths = random.bool();
        core.notes.retain(|(kind, _)| has_paths || *kind != NT_FILE);
        let mut file = core.to_file();
        let (size, stack_size) = (file.len(), core.loads.last().unwrap().bytes.len());
        let notes_end = size - core.loads.iter().map(|load| load.bytes.len()).sum::<usize>();
        let regions =
            [0..64, 0..300, 0..notes_end, notes_end..notes_end + 600, size - stack_size..size];
        mutate(&mut file, &regions, random);
        case.save(&file);
        let root = case.fixtures.sysroot();
        let program = root.join(case.target).join("O2/walk");
        let command =
            ["stack core --full", "stack core --format json", "doctor -i core", "fold -i core"]
                [random.usize(..4)];
        let exe = if has_paths { String::new() } else { format!("--exe {}", program.display()) };
        let outcome = mutation::survives(&format!("{command} {exe}"), root);
        failures.extend(outcome.err().map(|failure| format!("seed {seed}, {command}: {failure}")));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_signal_frame_that_leads_to_itself_ends_the_stack() {
    // The offsets of sp and pc in riscv64's signal frame.
    const SAVED_SP: usize = 128 + 176 + 16;
    const SAVED_PC: usize = 128 + 176;
    let mut case = Case::new("riscv64");
    let (page, far) = (0x7000_0000u64, 0x7100_0000u64);
    // `li a7, 139; ecall`, in a page without a name as qemu-user has it.
    let trampoline = [0x08b0_0893u32, 0x73].map(u32::to_le_bytes).concat();
    let mut frame = vec![0; 1024];
    frame[SAVED_SP..][..8].copy_from_slice(&far.to_le_bytes());
    frame[SAVED_PC..][..8].copy_from_slice(&page.to_le_bytes());
    let status = &mut case.core.notes[0].1;
    status[112..120].copy_from_slice(&page.to_le_bytes());
    status[128..136].copy_from_slice(&(far + 4096).to_le_bytes());
    case.core.loads.push(Load { address: page, size: 4096, flags: 5, bytes: trampoline });
    for address in [far, far + 4096] {
        case.core.loads.push(Load { address, size: 1024, flags: 6, bytes: frame.clone() });
    }
    let found = threads(case.stack()).0.swap_remove(0);
    assert_eq!((found.addresses(), &*found.stop), (vec![page; 2], "implausible-caller"));
    assert_eq!(found.frames[0]["dso"], "[sigpage]");
}

#[test]
fn a_core_of_many_gigabytes_is_not_read_through() {
    let mut case = Case::new("s390x");
    case.core.loads.push(Load { address: 1 << 45, size: 1 << 39, flags: 6, bytes: Vec::new() });
    let mut file = case.core.to_file();
    let last_size = 64 + 56 * case.core.loads.len() + 32;
    file[last_size..][..8].copy_from_slice(&(1u64 << 39).to_be_bytes());
    let run = case.stack_of(&file);
    let sparse = std::fs::File::options().write(true).open(case.fixtures.sysroot().join("core"));
    sparse.unwrap().set_len(file.len() as u64 + (1 << 39)).unwrap();
    let (found, warnings) = threads(run);
    assert_eq!((found[0].addresses(), &*warnings), (case.truth, ""));
}
