//! The library's `Unwinder` over a long life, in which files and processes come and go.
#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

use object::{Object, ObjectSymbol};
use std::os::unix::fs::MetadataExt;
use xunwind::{Mapping, Options, Stop, Unwinder, UserState};
use xunwind_tests::Machine;
use xunwind_tests::jitdump::JitDump;
use xunwind_tests::probe::Workshop;

const START: u64 = 0x100_0000;

struct Profiler {
    shop: Workshop,
    unwinder: Unwinder,
    /// Of the one function of the libraries.
    address: u64,
}

impl Profiler {
    fn new() -> Self {
        let shop = Workshop::default();
        for name in ["old", "new"] {
            shop.try_build("through.c", name, &format!("-shared -fPIC -DNAME={name}")).unwrap();
        }
        let bytes = shop.read("old");
        let address =
            object::File::parse(&*bytes).unwrap().symbol_by_name("old").unwrap().address();
        let options = Options::default().symfs(&shop.root);
        let unwinder = Unwinder::new(std::env::consts::ARCH, false, &options).unwrap();
        Self { shop, unwinder, address }
    }

    fn map(&mut self, pid: u32, path: &str) {
        self.unwinder.map(pid, Mapping::new(START..START + (1 << 20), 0, path)).unwrap();
    }

    fn sampled_function(&mut self, pid: u32) -> String {
        let machine = Machine::named(std::env::consts::ARCH);
        let mask = 1 << machine.sp_slot | 1 << machine.pc_slot;
        let registers = &[0x7000, START + self.address];
        let state = UserState { pid, is_64: true, in_kernel: false, mask, registers, stack: &[] };
        let too_few = UserState { registers: &registers[..1], ..state };
        assert_eq!(self.unwinder.unwind(&too_few).stop, Stop::RegistersMissing);
        let stack = self.unwinder.unwind(&state);
        stack.frames[0].location.function.name.as_deref().unwrap_or("unknown").into()
    }
}

#[test]
fn each_process_keeps_the_file_that_stood_at_the_path_when_it_was_mapped() {
    let mut live = Profiler::new();
    live.map(1, "/app");
    live.shop.run("cp old app");
    live.map(2, "/app");
    live.shop.run("mv new app");
    live.map(3, "/app");
    assert_eq!([1, 2, 3].map(|pid| live.sampled_function(pid)), ["unknown", "old", "new"]);

    // In place, once nothing runs it.
    live.unwinder.forget(3);
    // The two have one size, and a file's time advances only with the ticks of the kernel's clock.
    let changed = || live.shop.path("app").metadata().map(|app| (app.ctime(), app.ctime_nsec()));
    let renamed = changed().unwrap();
    while changed().unwrap() == renamed {
        live.shop.write("app", live.shop.read("old"));
    }
    live.map(3, "/app");
    assert_eq!(live.sampled_function(3), "old");
}

#[test]
fn unmapped_code_has_no_name_in_that_process() {
    let mut live = Profiler::new();
    for pid in [1, 2] {
        live.map(pid, "/old");
    }
    assert_eq!(live.sampled_function(1), "old");
    live.unwinder.unmap(1, START..START + live.address + 1);
    assert_eq!([1, 2].map(|pid| live.sampled_function(pid)), ["unknown", "old"]);
}

#[test]
fn files_that_no_process_maps_are_let_go() {
    let mut live = Profiler::new();
    live.map(1, "/new");
    live.shop.run("cp old spare");
    live.shop.run("mv spare new");
    for number in 0..1000 {
        std::fs::hard_link(live.shop.path("old"), live.shop.path(&format!("{number}"))).unwrap();
        live.map(2, &format!("/{number}"));
        assert_eq!(live.sampled_function(2), "old");
        live.unwinder.forget(2);
    }
    assert_eq!(live.sampled_function(1), "new");
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    assert!(maps.matches(live.shop.root.to_str().unwrap()).count() < 300);
}

#[test]
fn a_perf_map_is_followed_as_it_grows_and_not_lent_to_the_next_process_of_its_pid() {
    let mut live = Profiler::new();
    let list = |live: &Profiler, name| {
        live.shop.write("tmp/perf-1.map", format!("{START:x} 100000 {name}\n"));
    };
    live.map(1, "//anon");
    assert_eq!(live.sampled_function(1), "unknown");
    list(&live, "first");
    std::thread::sleep(std::time::Duration::from_millis(1100));
    assert_eq!(live.sampled_function(1), "first");

    live.unwinder.forget(1);
    list(&live, "second");
    live.map(1, "//anon");
    assert_eq!(live.sampled_function(1), "second");
}

#[test]
fn a_jitdump_is_followed_as_its_code_is_replaced() {
    let mut live = Profiler::new();
    let machine = u16::from_ne_bytes([18, 19].map(|offset| live.shop.read("old")[offset]));
    let (mut dump, code) = (JitDump::new(false, machine.into(), 1), [0; 16]);
    live.shop.write("jit-1.dump", &dump.0.bytes);
    live.map(1, "//anon");
    live.unwinder.map(1, Mapping::new(0x1000..0x2000, 0, "/jit-1.dump")).unwrap();
    live.shop.write("jit-1.dump", &dump.load(10, START + live.address, 1, "first", &code).0.bytes);
    assert_eq!(live.sampled_function(1), "first");
    live.shop.write("next", &dump.load(20, START + live.address, 2, "second", &code).0.bytes);
    live.shop.run("mv next jit-1.dump");
    std::thread::sleep(std::time::Duration::from_millis(1100));
    assert_eq!(live.sampled_function(1), "second");
}

#[test]
fn a_warning_is_given_once() {
    let mut live = Profiler::new();
    let mapping = Mapping::new(START..START + (1 << 20), 0, "/old").build_id(&[7; 20]);
    live.unwinder.map(1, mapping).unwrap();
    assert_eq!(live.sampled_function(1), "unknown");
    let warnings = live.unwinder.take_warnings().concat();
    assert!(warnings.contains("/old") && warnings.contains("another build"), "{warnings}");
    assert_eq!(live.sampled_function(1), "unknown");
    assert_eq!(live.unwinder.take_warnings(), [""; 0]);
}
