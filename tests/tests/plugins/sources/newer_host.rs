//! The host's own loader, compiled against a newer interface. Prints what it gets from a library.

#[path = "../../../../host/engine/src/plugins/loader.rs"]
mod loader;

use xunwind_plugin_api::{Facts, Image, NoImage};

fn main() -> anyhow::Result<()> {
    let library = std::env::args_os().nth(1).unwrap();
    let hooks = loader::hooks(loader::open(library.as_ref(), None)?)?;
    let sheet = hooks.sheet()().unwrap();
    let stubs = hooks.stubs()(&sheet.abis[0], &Image::new(&NoImage { big_endian: true })).unwrap();
    let facts = Facts::from(hooks.facts().unwrap()(&sheet.abis[0]).unwrap());
    assert_eq!(facts.added, 7);
    println!("{} {} {:?}", sheet.name, stubs.len(), hooks.added().map(|hook| hook()));
    Ok(())
}
