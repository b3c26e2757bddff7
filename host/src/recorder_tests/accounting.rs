//! All that an event counts stands in the profile, with a stack or as `[unsampled]`.

use super::*;

#[test]
fn a_program_whose_time_is_all_sampled_has_nothing_unsampled() {
    let canned = Canned::new(2);
    canned
        .then(|canned| _ = start_app(canned).run(100, PROGRAM.start).run_unsampled(600_000).exit());
    let recorded = record(&canned, Target::Command, sampling());
    assert_eq!(recorded.folded, [("app;[app]".into(), 100.0)]);
    assert_eq!(recorded.outcome.warnings(), [""; 0]);
}

/// Half of the time is spent in threads that each live for 0.4 ms.
fn run_short_threads(canned: &Canned) {
    canned.then(|canned| _ = start_app(canned).run(200, PROGRAM.start));
    for tid in 100..600 {
        canned.then(move |canned| {
            canned.thread(PID, PID).fork(PID, tid).rename("request").run_unsampled(400_000).exit();
        });
    }
}

#[test]
fn threads_that_live_less_than_a_period_keep_their_share() {
    // A fixed period leaves no room for a weight in a sample.
    for (rate, cpu_count) in [(Rate::Frequency(1000), 256), (Rate::Period(MILLISECOND), 2)] {
        let canned = Canned::new(cpu_count);
        run_short_threads(&canned);
        let recorded =
            record(&canned, Target::Command, Sampling { rate: Some(rate), ..sampling() });
        recorded.assert_weight(&["app;[app]"], 200);
        recorded.assert_weight(&["request;[unsampled];[unsampled: short-threads]"], 200);
    }
}

#[test]
fn a_sample_that_ends_another_thread_s_period_is_not_counted_twice() {
    let canned = Canned::new(1);
    canned.then(|canned| {
        let main = start_app(canned);
        for tid in (100..500).step_by(2) {
            main.fork(PID, tid).run_unsampled(MILLISECOND / 2).exit();
            main.fork(PID, tid + 1).run_unsampled(MILLISECOND / 2).end_period(PROGRAM.start).exit();
        }
    });
    let recorded = record(&canned, Target::Command, sampling());
    recorded.assert_weight(&["[app]"], 200);
    recorded.assert_weight(&[], 200);
}

#[test]
fn throttled_time_is_given_its_weight_for_a_clock_and_for_a_counter() {
    for (event, weight_of_millisecond) in [("cpu-clock", 1), ("cycles", 2)] {
        for exits in [false, true] {
            let canned = Canned::new(1);
            canned.state().refusal = |_, _, _| None;
            canned.then(move |canned| {
                let main = start_app(canned).show("app", 'R', 1, 400);
                for _ in 0..100 {
                    main.run_throttled_tick(PROGRAM.start);
                }
                exits.then(|| main.hide().exit());
            });
            let recorded = record(
                &canned,
                Target::Command,
                Sampling { events: vec![event.into()], ..sampling() },
            );
            recorded.assert_weight(&["app;[app]"], 100 * weight_of_millisecond);
            recorded.assert_weight(&["app;", "throttled"], 300 * weight_of_millisecond);
            recorded.assert_warns("throttled");
        }
    }
}

#[test]
fn samples_that_a_full_ring_has_lost_keep_their_weight_though_no_record_tells_of_them() {
    let canned = Canned::new(1);
    canned.then(|canned| _ = start_app(canned).run(1000, PROGRAM.start));
    let recorded =
        record(&canned, Target::Command, Sampling { ring_size: Some(128 << 10), ..sampling() });
    let kept = recorded.outcome.samples as u32;
    assert!((100..200).contains(&kept), "{kept}");
    recorded.assert_weight(&["app;", "lost"], 1000 - kept);
    recorded.assert_warns(&format!("{} samples were lost", 1000 - kept));
}

#[test]
fn an_ordinary_user_s_time_in_the_kernel_goes_to_the_threads_that_spent_it() {
    let run = |sampling| {
        let canned = Canned::new(2);
        canned.state().refusal = refuse_ordinary_user;
        canned.then(|canned| {
            let main = start_app(canned).run(100, PROGRAM.start).show("app", 'R', 1, 100);
            main.fork(PID, 11).rename("ends").run_unsampled(200 * MILLISECOND).exit();
            main.fork(PID, 12)
                .rename("stays")
                .run_unsampled(300 * MILLISECOND)
                .show("stays", 'R', 1, 300);
        });
        record(&canned, Target::Command, sampling)
    };
    for recorded in [sampling(), wall_time()].map(run) {
        recorded.assert_weight(&["ends;", "unsampled"], 200);
        recorded.assert_weight(&["stays;", "unsampled: kernel"], 300);
        recorded.assert_weight(&["app;"], 100);
    }
    // This user has asked for the time in user code alone.
    run(Sampling { events: vec!["cpu-clock:u".into()], ..sampling() })
        .assert_weight(&["kernel"], 0);
}

#[test]
fn a_long_recording_gives_out_missing_time_as_it_goes() {
    let canned = Canned::new(1);
    canned.state().refusal = refuse_ordinary_user;
    canned.then(|canned| {
        _ = start_app(canned).run(10, PROGRAM.start).run_unsampled(2000 * MILLISECOND);
    });
    canned.then(|canned| _ = canned.thread(PID, PID).rename("later")).then_idle(1);
    let recorded = record(&canned, Target::Command, sampling());
    assert!(recorded.weight(&["app;", "kernel"]) > 1990.0, "{:?}", recorded.folded);
    recorded.assert_weight(&[], 2010);
}

/// A child executes a set-uid program, which runs for 50 ms before we see it.
fn start_set_uid_child(canned: &Canned) {
    canned.then(|canned| {
        let child = start_app(canned).run(100, PROGRAM.start).fork(20, 20).exit().pass(50);
        child.show("sudo", 'R', PID, 50).show_code(&[(PROGRAM, "/none/sudo")]);
    });
    canned.then_idle(10);
}

#[test]
fn root_attaches_again_to_a_set_uid_program_and_lets_go_when_it_ends() {
    let canned = Canned::new(2);
    start_set_uid_child(&canned);
    canned.then(|canned| {
        canned.thread(20, 20).with_events_of(20).run(200, PROGRAM.start).hide().exit();
        let mut state = canned.state();
        for event in state.events.values_mut() {
            event.has_ended = event.tid == Some(20);
        }
    });
    canned.then_idle(2000).then(|canned| {
        assert!(canned.state().events.values().all(|event| event.tid.is_none()));
    });
    let recorded = record(&canned, Target::Command, sampling());
    recorded.assert_weight(&["sudo;[sudo]"], 200);
    recorded.assert_weight(&["sudo;", "set-uid"], 50);
    recorded.assert_weight(&[], 350);
}

#[test]
fn an_ordinary_user_gets_a_set_uid_program_s_time_with_that_of_its_children() {
    let canned = Canned::new(2);
    canned.state().refusal =
        |attr, cpu, tid| tid.map(|_| libc::EACCES).or(refuse_ordinary_user(attr, cpu, tid));
    start_set_uid_child(&canned);
    canned.then(|canned| _ = canned.thread(21, 21).pass(200).show("make", 'R', 20, 200));
    canned.then(|canned| _ = [20, 21].map(|pid| canned.thread(pid, pid).hide()));
    let recorded = record(&canned, Target::Command, sampling());
    recorded.assert_weight(&["sudo;[unsampled];[unsampled: set-uid]"], 250);
    recorded.assert_warns("sudo, which is set-uid");
}

#[test]
fn a_command_that_is_set_uid_itself_has_no_record_at_all() {
    let canned = Canned::new(2);
    canned.then(|canned| _ = canned.thread(PID, PID).pass(30).show("ping", 'Z', 1, 30));
    let recorded = record(&canned, Target::Command, sampling());
    recorded.assert_weight(&["ping;", "set-uid"], 30);
    recorded.assert_warns("ping, which is set-uid");
}

#[test]
fn under_wall_time_an_unrecorded_program_s_waits_count_and_so_does_its_orphan() {
    let canned = Canned::new(2);
    canned.state().refusal =
        |attr, cpu, tid| tid.map(|_| libc::EACCES).or(refuse_ordinary_user(attr, cpu, tid));
    start_set_uid_child(&canned);
    canned.then(|canned| _ = canned.thread(21, 21).pass(300).show("daemon", 'S', 20, 0));
    canned.then(|canned| _ = canned.thread(20, 20).hide());
    canned.then(|canned| _ = canned.thread(21, 21).pass(200).show("daemon", 'R', 1, 200));
    record(&canned, Target::Command, wall_time()).assert_weight(&["sudo;", "set-uid"], 550);
}
