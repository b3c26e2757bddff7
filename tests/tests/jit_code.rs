//! Code that JIT compilers wrote: perf maps and jitdumps.

use std::io::Write;
use std::process::Stdio;
use xunwind_tests::jitdump::JitDump;
use xunwind_tests::probe::{PID, Workshop};
use xunwind_tests::{Event, Machine, Mapping, Outcome, PerfData, Sample};

const X86_64: u32 = 62;
const HEAP: u64 = 0x7000_0000;
const STACK: u64 = 0x7fff_0000;
/// `call *%rax`, then `nop`s.
const CODE: [u8; 16] = *b"\xff\xd0\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90";

fn process(big_endian: bool, event: Event) -> PerfData {
    let mut recording = PerfData::new(big_endian, event);
    recording.arch("x86_64").exec(PID, "vm").mmap2(&Mapping::code(PID, HEAP, 1 << 16, "//anon"));
    recording
}

fn announce(recording: &mut PerfData) -> &mut PerfData {
    recording.mmap2(&Mapping::code(PID, 0x1000, 4096, "/gone/jit-100.dump"))
}

fn sample_at(recording: &mut PerfData, time: u64, ip: u64) {
    recording.sample(&Sample { callchain: vec![ip], ..Sample::new(PID, time, ip) });
}

fn names(outcome: &Outcome) -> Vec<String> {
    outcome.samples().iter().map(|sample| sample.functions().join(" < ")).collect()
}

#[test]
fn a_perf_map_names_code_and_admits_what_it_cannot_tell() {
    let (shop, mut recording) = (Workshop::default(), process(false, Event::frame_pointer()));
    for (offset, time) in [4, 0x14, 0x24, 0x34].into_iter().zip(1..) {
        sample_at(&mut recording, time, HEAP + offset);
    }
    shop.write("perf.data", recording.to_file());
    let map =
        "70000000 10 JS:*a b.js:1\n70000010 10 old\n70000010 20 new\n70000000 10 JS:*a b.js:1\n";
    for place in ["root/tmp/perf-100.map", "perf-100.map"] {
        shop.write(place, map);
        let outcome = shop.xunwind("script --symfs root").succeeds();
        assert_eq!(names(&outcome), ["JS:*a b.js:1", "new | old", "new", "[unknown]"]);
        std::fs::remove_file(shop.path(place)).unwrap();
    }
}

#[test]
fn code_that_moves_or_is_replaced_is_named_by_the_time_of_each_sample() {
    for (big_endian, is_timed) in [(false, true), (true, true), (false, false)] {
        let mut dump = JitDump::new(big_endian, X86_64, PID);
        dump.load(10, HEAP, 1, "first", &CODE).load(10, HEAP + 64, 2, "steady", &CODE);
        dump.moved(20, [HEAP, HEAP + 32], 16, 1).load(30, HEAP, 3, "second", &CODE);
        // The writer was killed in the middle of a record.
        dump.0.u32(0).u32(500);
        let event = Event::frame_pointer();
        let mut recording = process(big_endian, if is_timed { event.monotonic() } else { event });
        announce(&mut recording);
        for (time, offset) in [(5, 0), (15, 0), (25, 32), (35, 0)] {
            sample_at(&mut recording, time, HEAP + offset);
        }
        // A change of protection maps the memory anew, with the same code in it.
        recording.at(40).mmap2(&Mapping::code(PID, HEAP, 1 << 16, "//anon"));
        sample_at(&mut recording, 45, HEAP + 64);

        let shop = Workshop::default();
        shop.write("perf.data", recording.to_file());
        shop.write("jit-100.dump", &dump.0.bytes);
        let outcome = shop.xunwind("script --symfs .").succeeds();
        let expected = if is_timed {
            ["[unknown]", "first", "first", "second", "steady"]
        } else {
            ["[unknown]", "[unknown]", "first", "[unknown]", "steady"]
        };
        assert_eq!(names(&outcome), expected);
        assert_eq!(outcome.stderr.contains("-k mono"), !is_timed);
    }
}

#[test]
fn a_large_dump_keeps_its_names_and_moves_whatever_its_indices() {
    let (mut dump, count) = (JitDump::new(false, X86_64, PID), 17_000);
    let index = |number: u64| if number.is_multiple_of(2) { number + 5 } else { number << 20 };
    for number in 0..count {
        dump.load(number + 1, HEAP + 16 * number, index(number), &format!("f{number}"), &CODE);
    }
    let mut recording = process(false, Event::frame_pointer().monotonic());
    announce(&mut recording);
    for (number, time) in [0, 1, count - 2, count - 1].into_iter().zip(count + 1..) {
        dump.moved(time, [HEAP + 16 * number, HEAP - 16], 16, index(number));
        sample_at(&mut recording, time, HEAP - 16);
    }
    let shop = Workshop::default();
    shop.write("perf.data", recording.to_file());
    shop.write("jit-100.dump", &dump.0.bytes);
    assert_eq!(names(&shop.xunwind("script").succeeds()), ["f0", "f1", "f16998", "f16999"]);
}

#[test]
fn unwind_and_line_records_follow_their_code_when_it_moves() {
    const FRAME_OF_32: &[u8] = b"\x0e\x20";
    const NO_CALLER: &[u8] = b"\x07\x10";
    let mut dump = JitDump::new(false, X86_64, PID);
    dump.unwind(16, NO_CALLER).load(1, HEAP, 1, "outer", &CODE);
    dump.lines(HEAP + 32, "a.js", &[(0, 7), (4, 8), (12, 9)]).unwind(16, FRAME_OF_32);
    dump.load(1, HEAP + 32, 2, "inner", &CODE).moved(2, [HEAP + 32, HEAP + 67], 16, 2);

    let machine = Machine::named("x86_64");
    let mut recording = process(false, Event::dwarf(machine.full_mask, 64).monotonic());
    let mut registers = vec![0; 24];
    (registers[machine.sp_slot], registers[machine.pc_slot]) = (STACK, HEAP + 67 + 8);
    let stack = recording.bytes().u64s(&[1, 2, 3, HEAP + 2, 0]).bytes.clone();
    let sample = Sample { abi: 2, registers, stack, ..Sample::new(PID, 3, HEAP + 67 + 8) };
    let shop = Workshop::default();
    shop.write("perf.data", announce(&mut recording).sample(&sample).to_file());
    shop.write("jit-100.dump", &dump.0.bytes);
    assert_eq!(shop.xunwind("fold --symfs .").succeeds().stdout, "vm;outer;inner 1\n");

    let options = xunwind::Options::default().symfs(&shop.root).source_lines(true);
    let options = options.registry(xunwind_tests::product::workspace().join("registry.toml"));
    let sample =
        xunwind::Recording::open(shop.path("perf.data"), &options).unwrap().next().unwrap();
    let line = sample.stack.frames[0].location.function.line.clone().unwrap();
    assert_eq!((&*line.file, line.line), ("a.js", 8));
}

#[test]
fn logs_that_grow_while_perf_writes_to_a_pipe_are_read_whole() {
    let mut dump = JitDump::new(false, X86_64, PID);
    let early_dump = dump.load(10, HEAP, 1, "first", &CODE).0.bytes.clone();
    let late_dump = dump.load(20, HEAP, 2, "second", &CODE).0.bytes.clone();
    let maps = ["70000100 10 first\n", "70000100 10 first\n70000000 10 second\n"].map(Vec::from);
    for (log, [early, late]) in
        [("jit-100.dump", [early_dump, late_dump]), ("tmp/perf-100.map", maps)]
    {
        let mut recording = process(false, Event::frame_pointer().monotonic());
        if log.ends_with(".dump") {
            recording.mmap2(&Mapping::code(PID, 0x1000, 4096, "/jit-100.dump"));
        }
        // Far more than a pipe and a read buffer hold, so the first samples have been seen.
        for time in 30..60_030 {
            sample_at(recording.finished_round(), time, HEAP);
        }
        let shop = Workshop::default();
        shop.write(log, early);
        let mut command = shop.xunwind("fold -i - --symfs .").command;
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.as_mut().unwrap().write_all(&recording.to_pipe()).unwrap();
        shop.write(log, late);
        let output = child.wait_with_output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), "vm;second 60000\n", "{log}");
    }
}

/// `top` calls `middle`, which calls `leaf`. The frame pointer is `middle`'s until `leaf` has a frame.
#[test]
fn a_sample_without_a_frame_does_not_skip_its_caller() {
    let [top, middle, leaf] = [HEAP + 0x20, HEAP + 0x120, HEAP + 0x200];
    let (leaf_frame, middle_frame) = (STACK + 16, STACK + 32);
    let (whole, cut) = ("leaf < middle < top", "leaf");
    // The leaf's offset, its frame pointer, and what lies where a call leaves its return address.
    let either = [
        (0, middle_frame, middle, whole),
        (0x80, middle_frame, middle, cut),
        (0x80, leaf_frame, 7, whole),
    ];
    // The word on top of the stack may be stale. So may the next, if the function has made room first.
    let x86_64 = [
        (8, middle_frame, middle_frame, whole),
        (8, middle_frame, middle, cut),
        (8, middle_frame, 7, cut),
    ];
    let arm64 = [
        (8, middle_frame, middle, whole),
        (0x80, leaf_frame, middle, whole),
        (0x80, leaf_frame, leaf + 0x40, whole),
    ];
    for (uname, fp_slot, own) in [("x86_64", 6, &x86_64), ("aarch64", 29, &arm64)] {
        let machine = Machine::named(uname);
        let mut recording = process(false, Event::dwarf(machine.full_mask, 64));
        recording.arch(uname);
        let cases = [&either[..], own].concat();
        for (&(offset, fp, link, _), time) in cases.iter().zip(1..) {
            let (mut registers, pc) = (vec![0; 33], leaf + offset);
            (registers[machine.sp_slot], registers[machine.pc_slot]) = (STACK, pc);
            (registers[fp_slot], registers[30]) = (fp, link);
            let stack =
                recording.bytes().u64s(&[link, middle, middle_frame, middle, 0, top]).bytes.clone();
            recording.sample(&Sample { abi: 2, registers, stack, ..Sample::new(PID, time, pc) });
        }
        let shop = Workshop::default();
        shop.write("perf.data", recording.to_file());
        shop.write("perf-100.map", "70000000 100 top\n70000100 100 middle\n70000200 100 leaf\n");
        let expected: Vec<_> = cases.iter().map(|case| case.3).collect();
        assert_eq!(names(&shop.xunwind("script").succeeds()), expected, "{uname}");
    }
}

/// The stack of one x86-64 sample at `HEAP + 0x280`, whose frame pointer is `fp` words up the stack.
fn unwound(recording: PerfData, fp: u64, words: &[u64], log: (&str, &[u8])) -> String {
    unwound_from(STACK, recording, fp, words, log)
}

fn unwound_from(
    sp: u64,
    mut recording: PerfData,
    fp: u64,
    words: &[u64],
    (log, bytes): (&str, &[u8]),
) -> String {
    let (machine, mut registers, pc) = (Machine::named("x86_64"), vec![0; 24], HEAP + 0x280);
    (registers[machine.sp_slot], registers[machine.pc_slot]) = (sp, pc);
    registers[6] = sp + 8 * fp;
    let stack = recording.bytes().u64s(words).bytes.clone();
    recording.sample(&Sample { abi: 2, registers, stack, ..Sample::new(PID, 9, pc) });
    let shop = Workshop::default();
    shop.write("perf.data", recording.to_file());
    shop.write(log, bytes);
    names(&shop.xunwind("script --symfs .").succeeds()).concat()
}

fn x86_process() -> PerfData {
    process(false, Event::dwarf(Machine::named("x86_64").full_mask, 128).monotonic())
}

#[test]
fn hotspot_without_frame_pointers_does_not_skip_frames() {
    // `leaf` has saved `middle`'s frame pointer without setting its own, unless the pair is stale.
    let words = [7, STACK + 24, HEAP + 0x120, 0, HEAP + 0x20];
    let stack = |library: &str, [middle, leaf]: [&str; 2]| {
        let map = format!("70000000 100 top\n70000100 100 {middle}\n70000200 100 {leaf}\n");
        let mut process = x86_process();
        process.mmap2(&Mapping::code(PID, 0x1000, 4096, library));
        unwound(process, 3, &words, ("perf-100.map", map.as_bytes()))
    };
    assert_eq!(stack("/lib/libother.so", ["Interpreter", "leaf"]), "leaf < top");
    assert_eq!(stack("/jdk/libjvm.so", ["Interpreter", "leaf"]), "leaf");
    // A compiled method has a frame pointer only if all have, and the interpreter always has one.
    assert_eq!(stack("/jdk/libjvm.so", ["compiled", "leaf"]), "leaf < top");
    assert_eq!(stack("/jdk/libjvm.so", ["Interpreter", "Interpreter"]), "Interpreter < top");
}

#[test]
fn hotspot_code_without_a_name_may_be_the_interpreter() {
    let mut process = x86_process();
    process.mmap2(&Mapping::code(PID, 0x1000, 4096, "/jdk/libjvm.so"));
    let words = [7, STACK + 24, HEAP + 0x120, 0, HEAP + 0x20];
    assert_eq!(unwound(process, 3, &words, ("perf-100.map", b"")), "[unknown]");
}

#[test]
fn where_frames_are_aligned_the_stack_pointer_shows_that_there_is_none() {
    let stack = |library: &str, sp: u64| {
        let map = "70000000 100 outer\n70000100 100 top\n70000200 100 leaf\n";
        let mut process = x86_process();
        process.mmap2(&Mapping::code(PID, 0x1000, 4096, library));
        let words = [HEAP + 0x120, 0, 0, 0, HEAP + 0x20];
        unwound_from(sp, process, 3, &words, ("perf-100.map", map.as_bytes()))
    };
    for library in ["/jdk/libjvm.so", "/dotnet/libcoreclr.so"] {
        assert_eq!(
            [stack(library, STACK + 8), stack(library, STACK)],
            ["leaf < top < outer", "leaf"]
        );
    }
    assert_eq!(stack("/bin/node", STACK + 8), "leaf");
}

#[test]
fn only_a_trampoline_is_taken_to_have_the_smallest_frame() {
    let (middle, top, outer) = (HEAP + 0x106, HEAP + 0x20, HEAP + 0x420);
    let stack = |middle_size: &str, pushed_link: u64| {
        let map = format!(
            "70000000 100 top\n70000100 {middle_size} middle\n70000200 100 leaf\n70000400 100 outer\n"
        );
        let words = [7, STACK + 8 * pushed_link, middle, STACK + 40, top, 0, outer];
        unwound(x86_process(), 1, &words, ("perf-100.map", map.as_bytes()))
    };
    let whole = "leaf < middle < top < outer";
    assert_eq!([stack("b", 5), stack("b", 3)], [whole; 2]);
    assert_eq!(stack("100", 5), "leaf < middle < outer");
}

#[test]
fn a_frame_that_a_callee_has_built_is_not_left_twice() {
    // A call builds the frame, and the next takes the word that is pushed for it off the stack.
    let leaf = b"\xff\xd0\x50\x50\xff\xd0\x90\x0f\x0b";
    // `call *%rax; leave; ret`
    let framed = b"\xff\xd0\xc9\xc3";
    let mut dump = JitDump::new(false, X86_64, PID);
    dump.load(1, HEAP + 0x27a, 1, "leaf", leaf).load(1, HEAP + 0x100, 2, "middle", framed);
    dump.load(1, HEAP, 3, "top", framed);
    let mut recording = x86_process();
    announce(&mut recording);
    let words = [7, STACK + 24, HEAP + 0x102, STACK + 40, HEAP + 2, 0, 0];
    let stack = unwound(recording, 1, &words, ("jit-100.dump", &dump.0.bytes));
    assert_eq!(stack, "leaf < middle < top");
}

/// A process of CoreCLR, with a sample in `leaf`, whose frame pointer is `top`'s.
fn in_dotnet(leaf: &str, words: &[u64]) -> String {
    let mut process = x86_process();
    process.mmap2(&Mapping::code(PID, 0x1000, 4096, "/dotnet/libcoreclr.so"));
    let map = format!("70000000 100 outer\n70000100 100 top\n{leaf}\n");
    unwound(process, 3, words, ("perf-100.map", map.as_bytes()))
}

#[test]
fn dotnets_stubs_and_short_methods_do_not_skip_their_callers() {
    let (top, outer) = (HEAP + 0x120, HEAP + 0x20);
    assert_eq!(
        in_dotnet("70000200 1000 stub Precode", &[top, 1, 2, 0, outer]),
        "stub Precode < top < outer"
    );
    assert_eq!(in_dotnet("70000200 1000 stub Lookup", &[1, top, 2, 0, outer]), "stub Lookup");
    assert_eq!(in_dotnet("70000230 70 short", &[1, top, 2, 0, outer]), "short");
    // The address of a function, as a register may hold, is no return address.
    assert_eq!(in_dotnet("70000230 70 short", &[1, HEAP + 0x100, 2, 0, outer]), "short < outer");
}

#[test]
fn the_frame_record_of_on_stack_replacement_is_not_believed() {
    let words = [1, 2, 3, 0, HEAP + 0x120];
    assert_eq!(in_dotnet("70000200 100 f[OptimizedTier1]", &words), "f[OptimizedTier1] < top");
    assert_eq!(in_dotnet("70000200 100 f[OptimizedTier1OSR]", &words), "f[OptimizedTier1OSR]");
}

#[test]
fn a_stale_frame_record_at_the_top_of_the_stack_gives_no_caller() {
    let words = [STACK + 24, HEAP + 0x120, 3, 0, HEAP + 0x20];
    assert_eq!(in_dotnet("7000027f 100 entered", &words), "entered < top < outer");
    assert_eq!(in_dotnet("70000200 100 running", &words), "running < outer");
    assert_eq!(in_dotnet("", &words), "[unknown]");
}

#[test]
fn v8_s_shared_prologue_does_not_skip_the_caller_of_its_function() {
    // `nop; pop %r15; push %rbp; mov %rsp, %rbp; push %r15; ret`
    let prologue = b"\x90\x41\x5f\x55\x48\x89\xe5\x41\x57\xc3";
    // `call *%rax; mov -8(%rbp), %rax; leave; ret`
    let baseline = b"\xff\xd0\x48\x8b\x45\xf8\xc9\xc3";
    let stack = |offset: u64| {
        let mut dump = JitDump::new(false, X86_64, PID);
        dump.load(1, HEAP + 0x280 - offset, 1, "Builtin:BaselineOutOfLinePrologue", prologue);
        for (index, name) in (0..).zip(["top", "middle", "leaf"]) {
            dump.load(1, HEAP + 0x10 * index, index + 2, name, baseline);
        }
        let mut recording = x86_process();
        announce(&mut recording);
        let words = [HEAP + 0x22, HEAP + 0x12, 0, HEAP + 2];
        unwound(recording, 2, &words, ("jit-100.dump", &dump.0.bytes))
    };
    assert_eq!(stack(1), "Builtin:BaselineOutOfLinePrologue < leaf < middle < top");
    assert_eq!(stack(7), "Builtin:BaselineOutOfLinePrologue");
}

#[test]
fn dotnets_precompiled_code_is_unwound_by_its_instructions() {
    // A PE file whose one section is at 0x200, in the file and in memory. It has two methods.
    let mut file = vec![0; 0x400];
    let mut put = |offset: usize, words: &[u32]| {
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        file[offset..][..bytes.len()].copy_from_slice(&bytes);
    };
    put(0, &[0x5a4d]);
    put(60, &[64, 0x4550, 0xfd1d | 1 << 16, 0, 0, 0, 240, 0x20b]);
    put(88 + 108, &[16]);
    put(88 + 112 + 3 * 8, &[0x300, 24]);
    put(88 + 240, &[0, 0, 0x200, 0x200, 0x200, 0x200, 0, 0, 0, 0x6000_0020]);
    put(0x300, &[0x200, 0x210, 0x340, 0x278, 0x290, 0x348]);
    let of_windows = file.clone();
    file[88 + 112 + 14 * 8..][..8].copy_from_slice(&[0x80, 3, 0, 0, 72, 0, 0, 0]);
    // `push %rbx`, `nop`s, `pop %rbx; ret`: it keeps no frame pointer.
    file[0x278..0x286].copy_from_slice(b"\x53\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x5b\xc3");
    let stack = |file: &[u8]| {
        let mut process = x86_process();
        process.mmap2(&Mapping::code(PID, HEAP, 4096, "/app.dll"));
        let words = [7, HEAP + 0x1010, 0, HEAP + 0x1020, 0, 0];
        unwound(process, 2, &words, ("app.dll", file)).split(" < ").count()
    };
    assert_eq!([stack(&file), stack(&of_windows)], [3, 1]);
}

#[test]
fn erlang_code_ends_where_its_process_has_its_own_stack() {
    let mut process = x86_process();
    process.mmap2(&Mapping::code(PID, 0x1000, 4096, "/erts/beam.smp"));
    let (machine, mut registers, pc) = (Machine::named("x86_64"), vec![0; 24], HEAP + 0x280);
    (registers[machine.sp_slot], registers[machine.pc_slot]) = (STACK, pc);
    process.sample(&Sample { abi: 2, registers, stack: vec![0; 64], ..Sample::new(PID, 9, pc) });
    let shop = Workshop::default();
    shop.write("perf.data", process.to_file());
    assert!(
        shop.xunwind("fold --symfs .")
            .succeeds()
            .stdout
            .starts_with("vm;[incomplete: stack-switched];")
    );
}

#[test]
fn a_chain_that_the_kernel_has_cut_is_incomplete() {
    for (depth, is_cut) in [(126, false), (127, true)] {
        let mut recording = process(false, Event::frame_pointer());
        recording
            .sample(&Sample { callchain: vec![HEAP + 2; depth], ..Sample::new(PID, 1, HEAP + 2) });
        let shop = Workshop::default();
        shop.write("perf.data", recording.to_file());
        let folded = shop.xunwind("fold --symfs .").succeeds().stdout;
        assert_eq!(folded.starts_with("vm;[incomplete: chain-limit];"), is_cut, "{folded}");
    }
}

#[test]
fn annotate_reads_the_code_and_the_lines_of_a_jitdump() {
    let mut dump = JitDump::new(false, X86_64, PID);
    dump.lines(HEAP, "app.js", &[(0, 1), (2, 2)]).load(1, HEAP, 1, "compiled", &CODE);
    let (shop, mut recording) =
        (Workshop::default(), process(false, Event::frame_pointer().monotonic()));
    sample_at(announce(&mut recording), 5, HEAP + 2);
    shop.write("perf.data", recording.to_file());
    shop.write("app.js", "callback();\nidle();\n");
    shop.write("jit-100.dump", &dump.0.bytes);
    let text = shop.xunwind("annotate compiled --symfs .").succeeds().stdout;
    let rows: Vec<_> =
        text.lines().skip(5).map(|row| row.split_whitespace().collect::<Vec<_>>()).collect();
    assert_eq!(
        (&rows[0][..], &rows[2][..]),
        (&["app.js:1", "callback();"][..], &["app.js:2", "idle();"][..]),
        "{text}"
    );
    assert_eq!((rows[1][3], rows[3][0], rows[3][2]), ("*%rax", "100.00%", "nop"), "{text}");
}
