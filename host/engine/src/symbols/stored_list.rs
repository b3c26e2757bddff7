//! The sampled functions that `record` has kept of a module: a perf map, with offsets in the module
//! in place of addresses.

use crate::description::StoredFiles;
use crate::processes::Module;
use std::path::PathBuf;
use xunwind_debuginfo::perf_map;
use xunwind_debuginfo::symbol_list::SymbolList;

/// The kept file's name, which tells apart the files that have had one path.
pub fn file_name(module: &Module) -> PathBuf {
    let inode = module.first_mapping.inode;
    let by_inode = || format!("{}-{}", inode.number, inode.generation);
    let build = module.build_id().map_or_else(by_inode, |id| id.as_recorded().to_string());
    module.path.join(build).with_added_extension("map")
}

pub fn text(files: &StoredFiles, module: &Module) -> Option<bytes::Bytes> {
    files.read(&files.find(&file_name(module))?)
}

pub fn list(files: &StoredFiles, module: &Module) -> Option<SymbolList> {
    let text = text(files, module)?;
    let mut list = perf_map::parse(&text, &files.recording).ok()?;
    list.kind = "embedded symbols";
    Some(list)
}
