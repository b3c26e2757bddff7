//! A whole core file, read to its symbolized stacks. Seed it with the cores of small programs.
#![no_main]

use xunwind::{Options, Recording};

/// The paths in a core lead only into this folder.
const SYSROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/s390x/sysroot");

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // Anything else would be read as a recording, which has a target of its own.
    if !data.starts_with(b"\x7fELF") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("core");
    std::fs::write(&path, data).unwrap();
    let options = Options::default().symfs(SYSROOT).buildid_dir(folder.path());
    for options in [options.clone(), options.exe(format!("{SYSROOT}/usr/bin/wordcount"))] {
        if let Ok(mut core) = Recording::open(&path, &options) {
            core.by_ref().for_each(drop);
            core.finish();
        }
    }
});
