//! Generates `xunwind.h` from the sources of the C library.

use crate::workspace;
use anyhow::{Context, Result, anyhow, ensure};
use std::fs;

pub const PATH: &str = "host/c/include/xunwind.h";

pub fn write() -> Result<()> {
    fs::write(workspace().join(PATH), generate()?).with_context(|| format!("cannot write {PATH}"))
}

pub fn check() -> Result<()> {
    let committed =
        fs::read(workspace().join(PATH)).with_context(|| format!("cannot read {PATH}"))?;
    ensure!(committed == generate()?, "{PATH} is stale: run `cargo xtask header`");
    Ok(())
}

fn generate() -> Result<Vec<u8>> {
    let folder = workspace().join("host/c");
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml"));
    let builder = cbindgen::Builder::new().with_config(config.map_err(|cause| anyhow!(cause))?);
    let mut header = Vec::new();
    builder.with_src(folder.join("src/lib.rs")).generate()?.write(&mut header);
    Ok(header)
}
