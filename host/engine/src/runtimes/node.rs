//! The options that have Node.js name its code without changing what a program prints.
//!
//! With a jitdump, V8 also opens a log in the working folder. Where it cannot, it prints the log on
//! the standard output, and `NODE_OPTIONS` admits no option that would prevent that.

use super::jit::Variable;
use super::launch::Launch;
use rustix::fs::{Access, access};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use xunwind_debuginfo::mapped::open_regular;
use xunwind_model::text::printable_path;

pub const JITDUMP: Variable =
    Variable::options("NODE_OPTIONS", "--perf-prof --interpreted-frames-native-stack");
const PERF_MAP: Variable = Variable::options(
    "NODE_OPTIONS",
    "--perf-basic-prof-only-functions --interpreted-frames-native-stack",
);

/// Later releases open the log for a perf map too.
const LAST_RELEASE_WITHOUT_LOG: u32 = 22;

/// The kernel reads this much of a script's first line.
const MAX_INTERPRETER_LINE: u64 = 256;

pub fn environment_for(launch: &Launch) -> Vec<Variable> {
    let is_folder_writable = is_writable(&launch.folder);
    if is_folder_writable && launch.program().is_some_and(|program| starts_node(&program)) {
        return vec![JITDUMP];
    }
    // Another program may change the folder or the user before it starts Node.js.
    let mut programs = launch.named_paths();
    programs.extend(launch.resolve("node".as_ref()));
    let mut releases =
        programs.iter().filter(|path| is_node(path)).filter_map(|path| release(path));
    // V8 aborts if it cannot make its perf map.
    if releases.all(|release| release <= LAST_RELEASE_WITHOUT_LOG) && is_writable("/tmp".as_ref()) {
        return vec![PERF_MAP];
    }
    let may_change_user = rustix::process::geteuid().is_root();
    let is_open_to_all = launch.folder.metadata().is_ok_and(|folder| folder.mode() & 0o3 == 0o3);
    if is_folder_writable && (is_open_to_all || !may_change_user) {
        return vec![JITDUMP];
    }
    Vec::new()
}

fn is_writable(folder: &Path) -> bool {
    access(folder, Access::WRITE_OK | Access::EXEC_OK).is_ok()
}

fn is_node(program: &Path) -> bool {
    program.ends_with("node") || program.ends_with("nodejs")
}

/// Whether it is Node.js or one of its scripts, as `npm` is.
fn starts_node(program: &Path) -> bool {
    let mut start = Vec::new();
    let read = open_regular(program)
        .and_then(|file| file.take(MAX_INTERPRETER_LINE).read_to_end(&mut start));
    if let Err(error) = read {
        log::debug!("cannot read {}: {error}", printable_path(program));
        return false;
    }
    let start = String::from_utf8_lossy(&start);
    match start.lines().next().and_then(|line| line.strip_prefix("#!")) {
        Some(interpreter) => interpreter.split_whitespace().any(|word| is_node(word.as_ref())),
        None => is_node(program),
    }
}

/// The major version, by the headers that are installed with the program.
fn release(program: &Path) -> Option<u32> {
    let header = program.parent()?.with_file_name("include/node/node_version.h");
    let text = match std::fs::read_to_string(&header) {
        Ok(text) => text,
        Err(error) => {
            log::debug!(
                "cannot read the version of Node.js in {}: {error}",
                printable_path(&header)
            );
            return None;
        }
    };
    let number = text.lines().find_map(|line| line.strip_prefix("#define NODE_MAJOR_VERSION"))?;
    number.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    #[test]
    fn v8_gets_a_log_only_where_it_can_write_one() {
        let root = tempfile::tempdir().unwrap();
        for release in ["22", "24"] {
            let prefix = root.path().join(release);
            fs::create_dir_all(prefix.join("include/node")).unwrap();
            fs::create_dir(prefix.join("bin")).unwrap();
            let header = format!("#define NODE_MAJOR_VERSION {release}\n");
            fs::write(prefix.join("include/node/node_version.h"), header).unwrap();
            fs::write(prefix.join("bin/node"), "\x7fELF").unwrap();
            fs::write(prefix.join("bin/npm"), "#!/usr/bin/env node\n").unwrap();
            fs::write(prefix.join("bin/wrapper"), "#!/bin/sh\nnode\n").unwrap();
        }
        fs::set_permissions(&root, Permissions::from_mode(0o777)).unwrap();
        // Not even root can write to a folder that is missing.
        for (program, release, folder, expected) in [
            ("node", "24", ".", Some("--perf-prof")),
            ("npm", "22", ".", Some("--perf-prof")),
            ("wrapper", "22", ".", Some("--perf-basic-prof-only-functions")),
            ("wrapper", "24", ".", Some("--perf-prof")),
            ("node", "22", "missing", Some("--perf-basic-prof-only-functions")),
            ("node", "24", "missing", None),
        ] {
            let launch = Launch {
                arguments: vec![program.into()],
                environment: [("PATH".into(), root.path().join(release).join("bin").into())].into(),
                folder: root.path().join(folder),
            };
            let options =
                environment_for(&launch).pop().map(|variable| variable.setting(|_| None).1);
            let first = options.as_ref().and_then(|options| options.to_str()?.split(' ').next());
            assert_eq!(first, expected, "{program} {release} {folder}");
        }
    }
}
