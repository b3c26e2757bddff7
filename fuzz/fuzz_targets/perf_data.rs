//! A whole recording, read to its symbolized stacks.
#![no_main]

use xunwind::{Options, Recording};

/// The paths in a recording lead only into this folder.
const SYSROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/s390x/sysroot");

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("perf.data");
    std::fs::write(&path, data).unwrap();
    let options = Options::default().symfs(SYSROOT).buildid_dir(folder.path());
    if let Ok(mut recording) = Recording::open(&path, &options) {
        recording.by_ref().for_each(drop);
        recording.finish();
    }
});
