//! Prints the stacks of a child process.
//!
//! `cargo run --example child_stacks`

use std::process::Command;
use std::time::Duration;
use xunwind::{Options, Process};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut child = Command::new("sleep").arg("60").env_clear().spawn()?;
    // Give it the time to fall asleep.
    std::thread::sleep(Duration::from_millis(200));
    let process = Process::snapshot(child.id(), &Options::default());
    child.kill()?;
    child.wait()?;

    for thread in process?.threads {
        println!("{} ({})", thread.comm, thread.stack.stop);
        for frame in thread.stack.frames {
            let name = frame.location.function.name.as_deref().unwrap_or("?");
            println!("  {name} in {}", frame.location.module);
        }
    }
    Ok(())
}
