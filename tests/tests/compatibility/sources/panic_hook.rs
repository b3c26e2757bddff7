//! Unwinds the recording in the current folder, and says whether that replaced the panic hook.

use std::panic;
use xunwind::{Options, Recording};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // A closure that owns something has an address of its own.
    let message = String::from("the program's hook");
    let ours = Box::new(move |_: &panic::PanicHookInfo<'_>| eprintln!("{message}"));
    let address = (&raw const *ours).addr();
    panic::set_hook(ours);

    let mut recording = Recording::open("perf.data", &Options::default().symfs("sysroot"))?;
    assert!(recording.any(|sample| sample.stack.frames.len() > 1));

    let is_ours = (&raw const *panic::take_hook()).addr() == address;
    println!("{}", if is_ours { "unchanged" } else { "replaced" });
    Ok(())
}
