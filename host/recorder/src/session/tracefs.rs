//! Tracepoints' ids, and the description of their fields that a recording carries.

use anyhow::{Context, Result, bail};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};
use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use xunwind_capture::system::attr::NATIVE;

#[derive(Default)]
pub struct Tracefs {
    /// The `events` folder, once it has been needed.
    events: PathBuf,
    /// A mount that only we can see, if the system has none.
    own_mount: Option<OwnedFd>,
    /// Each system's formats.
    formats: BTreeMap<String, Vec<String>>,
}

impl Tracefs {
    /// A tracepoint's id.
    pub fn add(&mut self, system: &str, name: &str) -> Result<u64> {
        if self.formats.is_empty() {
            self.find_events()?;
        }
        let format = fs::read_to_string(self.events.join(system).join(name).join("format"));
        let format = format.ok().context("the kernel has no such tracepoint")?;
        let id = format.lines().find_map(|line| line.strip_prefix("ID: ")?.parse().ok());
        self.formats.entry(system.into()).or_default().push(format);
        id.context("the tracepoint has no id")
    }

    fn find_events(&mut self) -> Result<()> {
        let is_usable = |root: &String| fs::read(format!("{root}/events/header_page")).is_ok();
        let mut roots =
            ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"].map(String::from).into_iter();
        let mount = || {
            let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC).ok()?;
            fsconfig_create(&context).ok()?;
            let mount = fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty());
            Some(format!("/proc/self/fd/{}", self.own_mount.insert(mount.ok()?).as_raw_fd()))
        };
        let Some(root) = roots.find(is_usable).or_else(mount) else {
            bail!(
                "tracepoints are listed in /sys/kernel/tracing, which cannot be read: record as \
                 root, after `mount -t tracefs tracefs /sys/kernel/tracing` if it is empty"
            );
        };
        self.events = format!("{root}/events").into();
        Ok(())
    }

    /// The `TRACING_DATA` feature, if there is a tracepoint.
    pub fn tracing_data(&self) -> Option<Vec<u8>> {
        let sized = |text: &[u8]| [&NATIVE.u64(text.len() as u64), text].concat();
        let mut data = b"\x17\x08\x44tracing0.6\0".to_vec();
        data.extend([u8::from(NATIVE.big_endian), size_of::<libc::c_long>() as u8]);
        data.extend(NATIVE.u32(rustix::param::page_size() as u32));
        for header in ["header_page", "header_event"] {
            data.extend(header.bytes().chain([0]));
            data.extend(sized(&read_at_once(&self.events.join(header)).unwrap_or_default()));
        }
        // ftrace's own formats are not needed.
        data.extend(NATIVE.u32(0));
        data.extend(NATIVE.u32(self.formats.len() as u32));
        for (system, formats) in &self.formats {
            data.extend(system.bytes().chain([0]).chain(NATIVE.u32(formats.len() as u32)));
            for format in formats.iter() {
                data.extend(sized(format.as_bytes()));
            }
        }
        // The sizes of kallsyms, the printk formats and the saved command names.
        data.extend([0; 4 + 4 + 8]);
        (!self.formats.is_empty()).then_some(data)
    }
}

/// The kernel ends these files after the first read, however short that was.
fn read_at_once(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; 16 << 10];
    let size = fs::File::open(path)?.read(&mut bytes)?;
    bytes.truncate(size);
    Ok(bytes)
}
