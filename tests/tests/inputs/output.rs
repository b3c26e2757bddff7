//! `-o`.

use crate::recorded;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, chown, lchown, symlink};
use std::process::Stdio;
use xunwind_tests::Event;
use xunwind_tests::probe::{Identity, PID, Workshop};
use xunwind_tests::product::plugin_library;

#[test]
fn a_descriptor_is_appended_to() {
    let shop = recorded(Identity::BuildId);
    let folded = shop.xunwind("fold").succeeds().stdout;
    for name in ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/2"] {
        shop.write("log", "earlier\n");
        let log = File::options().append(true).open(shop.path("log")).unwrap();
        let mut command = shop.xunwind(&format!("fold -o {name}")).command;
        let command = if name.ends_with('2') { command.stderr(log) } else { command.stdout(log) };
        assert!(command.status().unwrap().success());
        assert_eq!(shop.read("log"), format!("earlier\n{folded}").as_bytes(), "{name}");
    }
}

#[test]
fn a_killed_run_leaves_nothing() {
    let (shop, mut recording) =
        (Workshop::default(), crate::process(false, Event::frame_pointer()));
    // Far more than a pipe holds, so the output is open once all of it has been taken.
    for time in 1..60_000 {
        recording.sample(&crate::chain(PID, time, &[0x1010]));
    }
    let mut command = shop.xunwind("script -i - -o out").command;
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(&recording.to_pipe()).unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(fs::read_dir(&shop.root).unwrap().count(), 0);
}

#[test]
fn an_earlier_output_among_the_binaries_is_replaced_and_keeps_its_mode() {
    let shop = recorded(Identity::BuildId);
    shop.write("bin/out", "earlier");
    shop.run("mv probe bin");
    shop.run("chmod 640 bin/out");
    shop.xunwind("fold --binaries bin -o bin/out").succeeds();
    assert!(String::from_utf8(shop.read("bin/out")).unwrap().contains("probe_leaf"));
    assert_eq!(shop.path("bin/out").metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_plugin_and_its_registry_are_inputs() {
    let shop = recorded(Identity::BuildId);
    let (name, machine) = if cfg!(target_arch = "x86_64") { ("x86", 62) } else { ("arm64", 183) };
    fs::copy(plugin_library(name), shop.path("plugin.so")).unwrap();
    let registry = format!(
        "version = 1\n[[plugin]]\nname = '{name}'\nlibrary = './plugin.so'\nmachines = [{{ e_machine = {machine} }}]"
    );
    shop.write("registry.toml", registry);
    for input in ["plugin.so", "registry.toml"] {
        let run = shop.xunwind(&format!("fold -o {input}"));
        let outcome = run.env("XUNWIND_REGISTRY", "registry.toml").exits_with(1);
        assert!(outcome.stderr.contains("it is an input"), "{outcome:?}");
    }
}

#[test]
fn a_full_disk_is_reported_with_the_file_s_name() {
    let outcome = recorded(Identity::BuildId).xunwind("fold -o /dev/full").exits_with(1);
    assert!(outcome.stderr.contains("cannot write /dev/full: No space"), "{outcome:?}");
}

#[test]
fn another_user_s_link_leads_only_to_a_folder_of_theirs() {
    const OTHER_USER: Option<u32> = Some(54321);
    let shop = recorded(Identity::BuildId);
    shop.write("private/settings", "precious");
    shop.write("theirs/out", "earlier");
    if chown(shop.path("theirs"), OTHER_USER, None).is_err() {
        return xunwind_tests::skip("it needs root");
    }
    let links = [("private/settings", "file"), ("private", "folder"), ("theirs", "fair")];
    for (target, name) in links {
        symlink(target, shop.path(name)).unwrap();
        lchown(shop.path(name), OTHER_USER, None).unwrap();
    }
    symlink("folder/settings", shop.path("own")).unwrap();
    let folded = shop.xunwind("fold").succeeds().stdout.into_bytes();
    for name in ["folder/settings", "folder/new", "own"] {
        let refused = shop.xunwind(&format!("fold -o {name}")).exits_with(1);
        assert!(refused.stderr.contains("another user's link"), "{refused:?}");
    }
    shop.xunwind("fold -o file").succeeds();
    shop.xunwind("fold -o fair/out").succeeds();
    assert_eq!([shop.read("file"), shop.read("theirs/out")], [folded.clone(), folded]);
    assert_eq!(shop.read("private/settings"), b"precious");
    assert_eq!(fs::read_dir(shop.path("private")).unwrap().count(), 1);
}

#[test]
fn one_s_own_link_stays_and_a_loop_is_refused() {
    let shop = recorded(Identity::BuildId);
    shop.write("folder/other", "");
    symlink("folder/out", shop.path("link")).unwrap();
    symlink("loop", shop.path("loop")).unwrap();
    shop.xunwind("fold -o link").succeeds();
    assert!(shop.path("link").is_symlink() && !shop.read("folder/out").is_empty());
    shop.xunwind("fold -o loop").exits_with(1);
}
