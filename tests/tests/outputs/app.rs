//! Made-up samples of a real program and a real C library, which are built from a test's text.

use object::{Object, ObjectSymbol};
use serde_json::Value;
use xunwind_tests::perf_data::context;
use xunwind_tests::probe::{PID, Workshop, build_id};
use xunwind_tests::{Event, Mapping, PerfData, Sample, has_programs};

const LIBRARY: &str =
    "void convert(void) {}\nvoid scan(void) { convert(); }\nvoid print(void) {}\n";
/// Each file, and where it is mapped.
const FILES: [(&str, u64); 2] = [("app", 0x1000_0000), ("libc.so.6", 0x2000_0000)];

pub struct App(pub Workshop);

impl App {
    /// `source` is the text of `src/app.c`. It may call `scan` and `print` of the library.
    pub fn build(source: &str, flags: &str) -> Option<Self> {
        let shop = has_programs(&["cc"]).then(Workshop::default)?;
        shop.write("src/app.c", source);
        shop.write("libc.c", LIBRARY);
        // The library's build id must not depend on the folder.
        shop.run("cc -w -shared -fPIC -nostdlib -Wl,--build-id libc.c -o libc.so.6");
        shop.run(&format!("cc -w -shared -fPIC -nostdlib -Wl,--build-id {flags} src/app.c -o app"));
        Some(Self(shop))
    }

    /// The address in the process of a symbol of either file.
    pub fn address_of(&self, name: &str) -> u64 {
        let in_file = |(file, start): (&str, u64)| {
            let bytes = self.0.read(file);
            let file = object::File::parse(&bytes[..]).unwrap();
            let symbol = file.symbols().find(|it| it.name() == Ok(name) && !it.is_undefined())?;
            Some(start + symbol.address())
        };
        FILES.into_iter().find_map(in_file).unwrap_or_else(|| panic!("no symbol {name}"))
    }

    /// Saves `perf.data`, with so many samples of each folded stack of symbols.
    pub fn record(&self, stacks: &[(&str, u64)]) {
        let mut recording = PerfData::new(false, Event::frame_pointer());
        recording.arch(std::env::consts::ARCH).exec(PID, "app");
        for (file, start) in FILES {
            let mapping = Mapping::code(PID, start, 0x10_0000, self.0.path(file).to_str().unwrap());
            recording.mmap2(&Mapping { build_id: build_id(&self.0.read(file)), ..mapping });
        }
        let mut times = 1..;
        for &(stack, count) in stacks {
            let mut callchain = vec![context::USER];
            for (depth, name) in stack.rsplit(';').enumerate() {
                // A caller is looked up just before its address, which must still be in it.
                callchain.push(self.address_of(name) + if depth == 0 { 0 } else { 4 });
            }
            for time in times.by_ref().take(count as usize) {
                let sample = Sample::new(PID, time, callchain[1]);
                recording.sample(&Sample { period: 1000, callchain: callchain.clone(), ..sample });
            }
        }
        self.0.write("perf.data", recording.to_file());
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        let outcome = self.0.xunwind(&format!("{words} --format json")).succeeds();
        serde_json::from_str(&outcome.stdout).unwrap()
    }
}
