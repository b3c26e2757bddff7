//! The library, as its users call it.

use xunwind::cfa::{CallFrames, Cfa, Saved};
use xunwind::{
    ErrorKind, Mapping, Options, Origin, Recording, Registers, Stack, Stop, Symbolizer,
    ThreadState, Unwinder, UserState,
};
use xunwind_tests::product::workspace;
use xunwind_tests::{Fixtures, Trace, xunwind};

fn options(fixtures: &Fixtures) -> Options {
    Options::default().symfs(fixtures.sysroot()).buildid_dir(fixtures.sysroot())
}

/// With the trace's program mapped into process 1.
fn unwinder_of(trace: &Trace, fixtures: &Fixtures) -> Unwinder {
    let options = options(fixtures).built_in_plugins();
    let mut unwinder = Unwinder::new(trace.machine.uname, trace.big_endian, &options).unwrap();
    for map in trace.maps.iter().filter(|map| map.executable) {
        let path = String::from_utf8(map.path.clone()).unwrap();
        unwinder
            .map(1, Mapping::new(map.start..map.start + map.size, map.file_offset, path))
            .unwrap();
    }
    unwinder
}

/// The frames that are on the stack.
fn physical(stack: &Stack) -> impl Iterator<Item = &xunwind::Frame> {
    stack.frames.iter().filter(|frame| frame.origin != xunwind::Origin::TailCall)
}

/// The oracle has callers at their return address minus 1, except around a signal frame.
fn agrees(stack: &Stack, truth: &[u64]) -> bool {
    let is_near =
        |(frame, true_address): (&xunwind::Frame, &u64)| frame.address - true_address <= 1;
    stack.stop == Stop::Root
        && physical(stack).count() == truth.len()
        && physical(stack).zip(truth).all(is_near)
}

#[test]
fn a_recording_yields_the_true_stacks_with_lines() {
    let fixtures = Fixtures::unpack(&["arm64"]);
    let trace = fixtures.trace("arm64/O2");
    let path = fixtures.sysroot().join("library.data");
    std::fs::write(&path, trace.recording().to_file()).unwrap();
    let mut recording = Recording::open(&path, &options(&fixtures).source_lines(true)).unwrap();
    let samples: Vec<_> = recording.by_ref().collect();
    assert_eq!((samples.len(), recording.finish()), (trace.steps.len(), vec![]));
    assert!(
        samples.iter().zip(trace.truths()).all(|(sample, truth)| agrees(&sample.stack, &truth))
    );

    let mut frames = samples.iter().flat_map(|sample| &sample.stack.frames);
    let with_inlined = &frames.find(|frame| !frame.location.inlined.is_empty()).unwrap().location;
    let (inner, outer) = (&with_inlined.inlined[0], &with_inlined.function);
    assert_ne!(inner.name, outer.name);
    assert!(inner.line.as_ref().unwrap().file.ends_with(".c") && inner.line != outer.line);
}

#[test]
fn one_sample_unwinds_without_a_recording() {
    for target in ["x86_64", "ppc64", "arm64"] {
        let fixtures = Fixtures::unpack(&[target]);
        let trace = fixtures.trace(&format!("{target}/O0"));
        let mut unwinder = unwinder_of(&trace, &fixtures);
        let mask = unwinder.register_set(true).unwrap().full_mask;
        for (step, truth) in trace.steps.iter().zip(trace.truths()).step_by(7) {
            let slots = (0..64).filter(|slot| mask >> slot & 1 != 0);
            let registers: Vec<_> =
                slots.map(|slot| step.registers.get(slot).copied().unwrap_or(0)).collect();
            let state = UserState {
                pid: 1,
                is_64: true,
                in_kernel: false,
                mask,
                registers: &registers,
                stack: &step.stack,
            };
            assert_eq!(
                unwinder.program_counter(&state),
                Some(step.registers[trace.machine.pc_slot])
            );
            assert_eq!(unwinder.stack_pointer(&state), Some(step.registers[trace.machine.sp_slot]));
            let stack = unwinder.unwind(&state);
            assert!(agrees(&stack, &truth), "{target}: {stack:x?} is not {truth:x?}");
            assert_eq!(stack.frames[0].origin, Origin::Sampled);
            assert_eq!(unwinder.unwind(&UserState { pid: 2, ..state }).stop, Stop::NotMapped);
        }
    }
}

#[test]
fn addresses_alone_cost_no_allocation_and_can_be_named_later() {
    let fixtures = Fixtures::unpack(&["arm64"]);
    let trace = fixtures.trace("arm64/O2");
    let mut unwinder = unwinder_of(&trace, &fixtures);
    let symbolizer = Symbolizer::new(&options(&fixtures)).unwrap();
    for (step, truth) in trace.steps.iter().zip(trace.truths()).step_by(5) {
        // arm64's slots are its DWARF numbers, up to the program counter.
        let (sp, mut registers) = (step.registers[31], Registers::new(step.registers[32]));
        for number in 0..32 {
            registers.set(number, step.registers[usize::from(number)]);
        }
        let read = |address: u64, buffer: &mut [u8]| {
            let bytes = step.stack.get(address.wrapping_sub(sp) as usize..);
            let bytes = bytes.and_then(|bytes| bytes.get(..buffer.len()));
            bytes.map(|bytes| buffer.copy_from_slice(bytes)).is_some()
        };
        let thread = ThreadState::new(1, &registers);
        let named = unwinder.unwind_thread(&thread.memory(&read));
        assert!(agrees(&named, &truth), "{named:x?} is not {truth:x?}");
        assert_eq!(named, unwinder.unwind_thread(&thread.stack(&step.stack)));
        assert_eq!(named.frames[0].stack_pointer, Some(sp));
        assert!(named.frames.is_sorted_by_key(|frame| frame.stack_pointer));

        let unwind =
            || assert_eq!(unwinder.unwind_addresses(thread.stack(&step.stack)).stop(), Stop::Root);
        assert_eq!(allocation_counter::measure(unwind).count_total, 0);
        let raw = unwinder.unwind_addresses(thread.stack(&step.stack));
        assert_eq!(raw.frames().len(), physical(&named).count());
        for (raw, frame) in raw.frames().zip(physical(&named)) {
            assert_eq!(
                (raw.address(), Some(raw.stack_pointer())),
                (frame.address, frame.stack_pointer)
            );
            assert_eq!(raw.build_id(), frame.location.build_id.as_deref());
            // The vdso is no file.
            if raw.module().is_absolute() {
                let symbols = symbolizer.open(raw.module(), raw.build_id()).unwrap();
                assert_eq!(symbols.at_file_offset(raw.file_offset()), *frame.location);
                assert_eq!(symbols.at_address(frame.location.address), *frame.location);
            }
        }
    }
}

#[test]
fn errors_have_a_kind_and_name_their_cause() {
    let (usual, manifest) = (Options::default(), workspace().join("Cargo.toml"));
    let program = workspace().join("examples/s390x/sysroot/usr/bin/wordcount");
    let symbolizer = Symbolizer::new(&usual).unwrap();
    let s390x = |options: Options| Unwinder::new("s390x", true, &options).err();
    for (error, kind, cause) in [
        (Unwinder::new("vax", false, &usual).err(), ErrorKind::PluginMissing, "vax"),
        (
            Recording::open(&manifest, &usual).err(),
            ErrorKind::InvalidData,
            "Cargo.toml: not a perf recording",
        ),
        (Recording::open("/absent.data", &usual).err(), ErrorKind::NotFound, "/absent.data"),
        (s390x(Options::default().symfs("/absent")), ErrorKind::NotFound, "/absent"),
        (s390x(Options::default().symfs(&manifest)), ErrorKind::InvalidInput, "not a folder"),
        (s390x(Options::default().registry(&manifest)), ErrorKind::PluginUnusable, "Cargo.toml"),
        (symbolizer.open(&program, Some(b"other")).err(), ErrorKind::BuildIdDiffers, "wordcount"),
        (symbolizer.open("/absent.so", None).err(), ErrorKind::NotFound, "/absent.so"),
    ] {
        let error = error.expect(cause);
        assert!(
            error.kind() == kind && error.to_string().contains(cause),
            "{:?}: {error}",
            error.kind()
        );
    }
    assert!(s390x(Options::default().registry(&manifest).built_in_plugins()).is_none());
}

#[test]
fn the_rules_at_an_address() {
    let binary = workspace().join("examples/s390x/sysroot/usr/bin/wordcount");
    let frames = CallFrames::open(&binary, &Options::default()).unwrap();
    // `main` opens with stmg %r14,%r15,112(%r15) and lay %r15,-160(%r15), six bytes each.
    let rules = frames.rules_at(frames.address_of("main").unwrap() + 12).unwrap().unwrap();
    assert!(matches!(&rules.cfa, Cfa::Offset(register, 320) if register.number == 15));
    let saved: Vec<_> =
        rules.registers.iter().map(|(register, saved)| (register.number, saved.clone())).collect();
    assert_eq!(saved, [(14, Saved::AtCfa(-48)), (15, Saved::AtCfa(-40))]);
    assert!(frames.rules_at(1).unwrap().is_none());

    let cfa = |place: &str| xunwind(["cfa"]).arg(&binary).arg(place);
    for place in
        ["main+12", "main+0xc", &format!("{:#x}", rules.address), &format!("{:X}", rules.address)]
    {
        assert_eq!(cfa(place).succeeds().stdout, rules.to_string());
    }
    assert!(cfa("absent").exits_with(1).stderr.contains("absent"));
}

#[test]
fn an_unwinder_works_on_another_thread() {
    fn sendable<T: Send>() {}
    sendable::<(Recording, CallFrames, &Symbolizer)>();
    let unwinder = Unwinder::new("aarch64", false, &Options::default()).unwrap();
    let masks = std::thread::spawn(move || [true, false].map(|is_64| unwinder.register_set(is_64)));
    let [native, compat] = masks.join().unwrap().map(|set| set.unwrap().minimal_mask);
    assert_eq!(native >> 29, 0b1111, "x29, lr, sp and pc");
    assert_eq!(compat >> 13 & 0b111, 0b111, "an arm task's sp, lr and pc");
}
