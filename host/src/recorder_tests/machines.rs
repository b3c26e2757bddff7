//! Machines that are not like the one that runs the tests.

use super::*;
use xunwind_capture::system::BpfError;
use xunwind_recorder::session::refusal::bpf_cure;

const CORE: u32 = 4;
const ATOM: u32 = 10;

/// CPUs 0 and 1 are P-cores, and 2 and 3 are E-cores, which are less precise.
fn hybrid_machine() -> Arc<Canned> {
    let canned = Canned::new(4);
    for (name, number, cpus) in [("cpu_core", CORE, "0-1"), ("cpu_atom", ATOM, "2-3")] {
        let folder = format!("sys/bus/event_source/devices/{name}");
        canned.write(format!("{folder}/type"), number.to_string());
        canned.write(format!("{folder}/cpus"), cpus);
        canned.write(format!("{folder}/format/event"), "config:0-7");
    }
    canned.state().refusal = |attr, cpu, _| {
        let named = if attr.pmu >= CORE { attr.pmu } else { (attr.config[0] >> 32) as u32 };
        let (own, precision) = if cpu < 2 { (CORE, 3) } else { (ATOM, 2) };
        if attr.is_hardware() && named.max(CORE) != own {
            return Some(libc::ENOENT);
        }
        (attr.precision > precision).then_some(libc::EOPNOTSUPP)
    };
    canned
}

fn run_on_each_cpu(canned: &Canned, cpu_count: u32, milliseconds: u64) {
    let main = start_app(canned);
    for cpu in 0..cpu_count {
        let thread = main.fork(PID, 100 + cpu).on_cpu(cpu);
        thread.rename(&format!("cpu{cpu:03}")).run(milliseconds, PROGRAM.start);
    }
}

#[test]
fn a_hybrid_processor_has_one_event_for_each_pmu_and_one_in_the_file() {
    let cases = [
        ("", "cycles", [20, 20]),
        ("instructions", "instructions", [20, 20]),
        ("L1-dcache-loads", "L1-dcache-loads", [20, 20]),
        ("r3c", "r3c", [20, 20]),
        ("cpu_core/cycles/", "cpu_core/cycles/", [20, 0]),
        ("cpu_atom/event=0x3c/", "cpu_atom/event=0x3c/", [0, 20]),
    ];
    for (events, name, [on_core, on_atom]) in cases {
        let canned = hybrid_machine();
        canned.then(|canned| run_on_each_cpu(canned, 4, 10));
        let recorded = record(
            &canned,
            Target::Command,
            Sampling { events: vec![events.into()], ..sampling() },
        );
        assert_eq!(recorded.event_names, [name]);
        recorded.assert_weight(&["cpu001"], on_core);
        recorded.assert_weight(&["cpu002"], on_atom);
    }
}

#[test]
fn capital_p_takes_the_highest_precision_that_each_pmu_has() {
    let canned = hybrid_machine();
    canned.then(|canned| {
        let state = canned.state();
        let sampling = state.events.values().filter(|event| event.attr.is_hardware());
        assert_eq!(Vec::from_iter(sampling.map(|event| event.attr.precision)), [3, 3, 2, 2]);
    });
    record(&canned, Target::Command, Sampling { events: vec!["cycles:P".into()], ..sampling() });
}

#[test]
fn a_cpu_that_comes_online_is_sampled_whether_or_not_it_was_present() {
    for (target, present) in
        [(Target::Command, "0-1"), (Target::Command, "0"), (Target::AllCpus, "0-1")]
    {
        let canned = Canned::new(2);
        canned.write("sys/devices/system/cpu/online", "0");
        canned.write("sys/devices/system/cpu/present", present);
        canned.then(|canned| {
            start_app(canned).show("app", 'R', 1, 0).pass(100);
            canned.write("sys/devices/system/cpu/online", "0-1");
        });
        canned.then(|canned| _ = canned.thread(PID, PID).on_cpu(1).run(50, PROGRAM.start));
        record(&canned, target, sampling()).assert_weight(&["app;[app]"], 50);
    }
}

#[test]
fn a_full_backlog_costs_the_last_of_256_cpus_no_more_than_the_first() {
    let canned = Canned::new(256);
    // The backlog then holds some 1,600 of these 10,240 samples.
    canned.state().memory_size = 16 << 20;
    canned.then(|canned| run_on_each_cpu(canned, 256, 40));
    let recorded = record(&canned, Target::AllCpus, sampling());
    let (low, high) = (recorded.weight(&["cpu0"]), recorded.weight(&["cpu2"]) * 100.0 / 56.0);
    assert!(recorded.outcome.samples < 2000 && low > 200.0, "{low}");
    assert!((0.8..1.25).contains(&(low / high)), "{low} against {high}");
    recorded.assert_weight(&["[unsampled: lost]"], 10_240 - recorded.outcome.samples as u32);
}

#[test]
fn copying_has_a_budget_of_time_only_in_a_counter_s_interrupt() {
    let budget = |event: &str, frequency, percent: &str| {
        let canned = Canned::new(1);
        canned.state().refusal = |_, _, _| None;
        canned.write("proc/sys/kernel/perf_event_max_sample_rate", "100000");
        canned.write("proc/sys/kernel/perf_cpu_time_max_percent", percent);
        let (events, rate) = (vec![event.into()], Some(Rate::Frequency(frequency)));
        record(&canned, Target::Command, Sampling { events, rate, ..sampling() });
        canned.state().copy_settings.unwrap().time_budget
    };
    // The kernel would settle on a quarter of a second divided by 1.25 times this, and its own part.
    assert_eq!(budget("cycles", 999, "25"), Some(37_500));
    assert_eq!(budget("cycles", 16_000, "25"), Some(7_500));
    assert_eq!(budget("cycles", 999, "0"), None);
    assert_eq!(budget("cpu-clock", 999, "25"), None);
}

#[test]
fn the_rate_stays_clear_of_the_kernel_s_limit() {
    let canned = Canned::new(1);
    canned.write("proc/sys/kernel/perf_event_max_sample_rate", "1000");
    canned.then(|canned| {
        assert!(canned.state().events.values().any(|event| event.attr.period_or_frequency == 800));
    });
    record(&canned, Target::Command, sampling()).assert_warns("sampling at 800 Hz");
}

#[test]
fn pages_that_have_not_been_drained_may_fill_only_part_of_a_ring() {
    let canned = Canned::new(2);
    canned.state().has_bpf = true;
    let limits = |canned: &Canned| Vec::from_iter(canned.state().page_limits.values().copied());
    canned.then(move |canned| {
        assert_eq!(limits(canned), [384, 384]);
        start_app(canned).on_cpu(1).copy_pages(384).run(1, PROGRAM.start);
    });
    canned.then(move |canned| assert_eq!(limits(canned), [384, 768]));
    let recorded =
        record(&canned, Target::Command, Sampling { ring_size: Some(2 << 20), ..sampling() });
    assert_eq!(recorded.outcome.samples, 1);
}

#[test]
fn debian_s_paranoid_level_is_named() {
    let canned = Canned::new(1);
    canned.write("proc/sys/kernel/perf_event_paranoid", "3\n");
    canned.state().refusal = |_, _, _| Some(libc::EACCES);
    let error = try_record(&canned, Target::Command, sampling(), |_| {}).err().unwrap();
    assert!(error.to_string().contains("is 3, at which Debian's"), "{error}");
}

#[test]
fn an_old_kernel_s_limit_on_locked_memory_is_named_only_to_the_privileged() {
    let cure = |release: &str, capabilities: &str| {
        let system = Canned::new(1);
        system.write("proc/sys/kernel/osrelease", release);
        system.write("proc/self/status", format!("CapEff:\t{capabilities}\n"));
        system.write("proc/self/limits", "Max locked memory   65536   65536   bytes\n");
        bpf_cure(&*system, &BpfError::Refused(std::io::Error::from_raw_os_error(libc::EPERM)))
    };
    assert!(cure("5.10.0-9-amd64", "1ffffffffff").contains("is 64 KiB and could not be raised"));
    assert!(cure("5.10.0-9-amd64", "0").starts_with("as root"));
    assert!(cure("6.1.0", "1ffffffffff").starts_with("as root"));
}

#[test]
fn threads_that_share_a_round_give_each_sample_the_code_of_its_time() {
    let canned = Canned::new(64);
    canned.then(|canned| run_on_each_cpu(canned, 64, 5));
    let run = |canned: &Canned| {
        for cpu in 0..64 {
            canned.thread(PID, 100 + cpu).on_cpu(cpu).run(5, PROGRAM.start);
        }
    };
    for name in ["/none/second", "/none/third"] {
        canned.then(move |canned| {
            run(canned);
            canned.thread(PID, PID).map(PROGRAM, name);
            run(canned);
        });
    }
    let recorded = record(&canned, Target::Command, sampling());
    assert_eq!(recorded.outcome.samples, 1600);
    for (name, weight) in [("[app]", 640), ("[second]", 640), ("[third]", 320)] {
        recorded.assert_weight(&[name], weight);
    }
    recorded.assert_weight(&["cpu063"], 25);
}

#[test]
fn a_reset_of_the_engine_drops_the_stacks_that_were_unwound_ahead() {
    let canned = Canned::new(1);
    canned.then(|canned| _ = start_app(canned).map(LIBRARY, "/none/library").fork(11, 11));
    canned.then(|canned| {
        let (main, child) = (canned.thread(PID, PID), canned.thread(11, 11));
        main.run(10, PROGRAM.start);
        for number in 0..300 {
            child.map(LIBRARY, &format!("/none/other{number}"));
        }
        main.run(20, LIBRARY.start).run(10, PROGRAM.start);
    });
    canned.then(|canned| _ = canned.thread(PID, PID).run(10, PROGRAM.start));
    let recorded = record(&canned, Target::Command, sampling());
    recorded.assert_weight(&["[app]"], 30);
    recorded.assert_weight(&["[library]"], 20);
}

#[test]
fn the_backlog_has_room_for_a_full_round_of_128_cpus() {
    let canned = Canned::new(128);
    // Each of these 51,200 samples takes more than a kibibyte.
    canned.then(|canned| run_on_each_cpu(canned, 128, 400));
    assert_eq!(record(&canned, Target::AllCpus, sampling()).outcome.samples, 51_200);
}
