use super::*;
use std::fs::{self, File};
use std::io::Write;
use tempfile::TempDir;
use xunwind_engine::description::stored::Piece;

const PID: u32 = 77;
const SECOND: u64 = 1_000_000_000;
/// When the following begins.
const BEGIN: u64 = 100;

/// A folder that stands for `/proc`, with a root folder in it. Times are in seconds.
struct Machine {
    procfs: TempDir,
    stored: StoredFiles,
}

fn wall_time(time: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000 + time)
}

impl Machine {
    fn new() -> Self {
        let procfs = TempDir::new().unwrap();
        fs::create_dir_all(procfs.path().join("self/root/tmp")).unwrap();
        Self { procfs, stored: StoredFiles::default() }
    }

    fn logs(&self) -> JitLogs {
        JitLogs::new(Arc::default(), self.procfs.path().into(), (wall_time(BEGIN), BEGIN * SECOND))
    }

    fn map_path(&self) -> PathBuf {
        self.procfs.path().join(format!("self/root/tmp/perf-{PID}.map"))
    }

    fn append(&self, time: u64, text: &str) {
        let mut map = File::options().create(true).append(true).open(self.map_path()).unwrap();
        map.write_all(text.as_bytes()).unwrap();
        map.set_modified(wall_time(time)).unwrap();
    }

    fn rewrite(&self, time: u64, text: &str) {
        File::create(self.map_path()).unwrap();
        self.append(time, text);
    }

    fn read(&mut self, logs: &mut JitLogs, time: u64) {
        let keep = |name: &Path, offset, bytes: &[u8]| {
            let packed = zstd::bulk::compress(bytes, 1).unwrap().into();
            self.stored.add_piece(name.as_os_str().as_encoded_bytes(), Piece { offset, packed });
        };
        logs.read_new(None, time * SECOND, |_| true, keep);
    }

    /// The map that a reader finds for the process that began at this time.
    fn stored_map(&self, start: u64) -> String {
        let path = self.stored.find_log(PID, start * SECOND, perf_map_name(PID).as_ref());
        let text = path.and_then(|path| self.stored.read(&path)).unwrap_or_default();
        String::from_utf8(text.into()).unwrap()
    }
}

fn start(logs: &mut JitLogs, time: u64) {
    logs.fork(1, PID, time * SECOND);
    assert!(logs.follow(PID, perf_map_name(PID).into()));
}

#[test]
fn what_was_left_before_the_recording_is_not_stored() {
    let untouched: fn(&Machine) = |_| {};
    for (write, expected) in [
        (untouched, ""),
        (|machine| machine.append(102, "new\n"), "new\n"),
        (|machine| machine.rewrite(102, "a longer one\n"), "a longer one\n"),
        (|machine| machine.rewrite(102, "old\n"), "old\n"),
    ] {
        let mut machine = Machine::new();
        machine.append(5, "old\n");
        let mut logs = machine.logs();
        // The process is ahead of its records.
        write(&machine);
        start(&mut logs, 101);
        machine.read(&mut logs, 103);
        assert_eq!(machine.stored_map(101), expected);
    }
}

#[test]
fn what_an_unrecorded_process_left_is_not_stored() {
    let mut machine = Machine::new();
    let mut logs = machine.logs();
    machine.append(101, "old\n");
    start(&mut logs, 102);
    machine.append(103, "new\n");
    machine.read(&mut logs, 104);
    assert_eq!(machine.stored_map(102), "new\n");
}

#[test]
fn processes_with_one_pid_keep_their_own_names() {
    for write in [Machine::append, Machine::rewrite] {
        for is_forgotten in [false, true] {
            let mut machine = Machine::new();
            let mut logs = machine.logs();
            start(&mut logs, 101);
            machine.append(102, "first\n");
            machine.read(&mut logs, 103);
            // The second has written before the record of its fork is taken.
            write(&machine, 106, "second\n");
            if is_forgotten {
                logs.forget(PID, 103 * SECOND);
            }
            machine.read(&mut logs, 104);
            start(&mut logs, 105);
            logs.forget(PID, 103 * SECOND);
            machine.read(&mut logs, 107);
            start(&mut logs, 108);
            machine.read(&mut logs, 109);
            let maps = [101, 105, 106, 108].map(|start| machine.stored_map(start));
            assert_eq!(maps, ["first\n", "second\n", "second\n", ""]);
        }
    }
}

#[test]
fn a_process_s_time_namespace_is_stored() {
    let mut machine = Machine::new();
    let folder = machine.procfs.path().join(PID.to_string());
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("status"), "State:\tR\n").unwrap();
    fs::write(folder.join("timens_offsets"), "monotonic   -3  500\nboottime  9  0\n").unwrap();
    let mut logs = machine.logs();
    start(&mut logs, 101);
    machine.read(&mut logs, 102);
    let offset = machine.stored.clock_offset(PID, 101 * SECOND, "/jit-77.dump".as_ref());
    assert_eq!(offset, Some(-2_999_999_500));
}

#[test]
fn nothing_is_held_of_a_process_that_has_ended() {
    let mut machine = Machine::new();
    let mut logs = machine.logs();
    for pid in 100..200 {
        logs.fork(1, pid, 101 * SECOND);
        logs.follow(pid, perf_map_name(pid).into());
        logs.forget(pid, 102 * SECOND);
        assert!(logs.places.redirection(pid, perf_map_name(pid).as_ref()).is_none());
    }
    machine.read(&mut logs, 103);
    assert_eq!((logs.running.len(), logs.ended.len()), (0, 0));
}
