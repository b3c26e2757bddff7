//! Names from perf maps that grow while their processes run.

use crate::description::Description;
use crate::description::stored::Redirection;
use crate::engine::{Engine, Settings};
use crate::plugins::Plugins;
use crate::processes::{Processes, perf_map_name};
use xunwind_model::address::ProcessAddress;
use xunwind_model::change::{Change, Mmap};

#[test]
fn a_child_keeps_its_parent_s_names_as_both_maps_grow() {
    let (parent, child, code) = (5_000_000, 5_000_001, ProcessAddress(0x1000));
    let (folder, description) = (tempfile::tempdir().unwrap(), Description::default());
    let write_map = |pid: u32, text: &str| {
        let path = folder.path().join(pid.to_string());
        std::fs::write(&path, text).unwrap();
        let place = Redirection { path, ..Redirection::default() };
        description.attachments.stored.redirect(pid, perf_map_name(pid).as_ref(), Some(place));
    };
    let new_engine = |processes: &mut Processes| {
        let plugins = Plugins::built_in().unwrap().into();
        Engine::new(description.clone(), processes, plugins, &Settings::default()).unwrap()
    };
    let names = |engine: &Engine, processes: &Processes| {
        let module = &processes.space(child).unwrap().find(code).unwrap().module;
        let map = engine.images().perf_map(module).unwrap();
        [0x1000, 0x1010].map(|address| map.at(address)[0].0.to_vec())
    };
    let mut processes = Processes::default();
    let engine = new_engine(&mut processes);
    processes.apply(Change::Mmap(Mmap::code(parent, code.span(4096), b"")), 1);
    let (parent_pid, parent_tid) = (parent, parent);
    let fork = Change::Fork { pid: child, tid: child, parent_pid, parent_tid, was_running: false };
    processes.apply(fork, 2);

    write_map(parent, "1000 10 outer\n");
    write_map(child, "1010 10 inner\n");
    assert!(processes.update_perf_maps(child, |_| Some(1)));
    assert!(!processes.update_perf_maps(child, |_| Some(1)));
    assert_eq!(names(&engine, &processes), [b"outer", b"inner"]);

    processes.forget(parent);
    processes.drop_unmapped_modules(&[]);
    assert_eq!(names(&new_engine(&mut processes), &processes), [b"outer", b"inner"]);
}
