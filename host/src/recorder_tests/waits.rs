//! Wall time: every wait has a sample, with the right stack or with none.

use super::*;

const CODE: [(Range<u64>, &str); 2] = [(PROGRAM, "/none/app"), (LIBRARY, "/none/libc.so")];

#[test]
fn an_ordinary_user_gets_a_stack_only_for_a_wait_that_outlasts_its_reading() {
    let canned = Canned::new(1);
    canned.state().refusal = refuse_ordinary_user;
    canned.then(|canned| {
        let main =
            start_app(canned).map(LIBRARY, "/none/libc.so").show("app", 'S', 1, 0).show_code(&CODE);
        main.preempt_unsampled().pass(5).wake().block_unsampled().pass(5).wake();
        main.block_unsampled().show_blocked_at(LIBRARY.start);
    });
    canned.then(|canned| _ = canned.thread(PID, PID).pass(100).wake());
    let recorded = record(&canned, Target::Command, wall_time());
    recorded.assert_weight(&["libc.so"], 100);
    recorded.assert_weight(&["[unsampled: wait]"], 10);
}

#[test]
fn a_stack_that_was_read_after_its_thread_had_run_again_is_not_used() {
    let canned = Canned::new(1);
    canned.state().refusal = refuse_ordinary_user;
    canned.then(|canned| {
        let main =
            start_app(canned).map(LIBRARY, "/none/libc.so").show("app", 'S', 1, 0).show_code(&CODE);
        main.block_unsampled().pass(50);
        // These records are from after the round's end, and the reading sees the second wait.
        canned.while_draining(|canned| {
            canned.thread(PID, PID).wake().block_unsampled().show_blocked_at(LIBRARY.start);
        });
    });
    canned.then_idle(10).then(|canned| _ = canned.thread(PID, PID).pass(10).wake());
    let recorded = record(&canned, Target::Command, wall_time());
    recorded.assert_weight(&["[unsampled: wait]"], 50);
    recorded.assert_weight(&["libc.so"], 20);
}

#[test]
fn all_sleeping_threads_get_their_stacks_however_soon_the_recording_ends() {
    let canned = Canned::new(1);
    canned.thread(PID, PID).show("app", 'R', 1, 0).show_code(&CODE);
    for tid in 100..300 {
        canned.thread(PID, tid).show("idle", 'S', 1, 0).show_blocked_at(LIBRARY.start);
    }
    // The drainer has seen the end before the first stack is read.
    canned.then(|canned| {
        _ = canned
            .thread(PID, PID)
            .with_events_of(PID)
            .pass(10)
            .block_unsampled()
            .show_blocked_at(PROGRAM.start)
            .pass(10);
    });
    let recorded = record(&canned, Target::Processes(vec![PID]), wall_time());
    assert!(
        (4000.0..4100.0).contains(&recorded.weight(&["idle;", "libc.so"])),
        "{:?}",
        recorded.folded
    );
    recorded.assert_weight(&["app;", "[app]"], 10);
    recorded.assert_weight(&["unsampled"], 0);
}

#[test]
fn a_wait_that_we_may_not_look_into_still_counts() {
    let canned = Canned::new(1);
    canned.thread(PID, PID).show("app", 'S', 1, 0);
    canned.thread(PID, 11).show("busy", 'R', 1, 0);
    canned.then_idle(500);
    let recorded = record(&canned, Target::Processes(vec![PID]), wall_time());
    recorded.assert_weight(&["app;[unsampled];[unsampled: wait]"], 500);
    recorded.assert_weight(&["busy"], 0);
}

#[test]
fn waits_go_on_after_an_exec_from_a_thread_and_under_a_reused_id() {
    let canned = Canned::new(1);
    canned.then(|canned| {
        let main = start_app(canned);
        main.fork(PID, 11).run(10, PROGRAM.start);
        main.exit().exec("again").map(PROGRAM, "/none/app").show("again", 'S', 1, 10);
        main.block(PROGRAM.start).pass(100).wake();
        main.fork(PID, 12).exit();
        main.fork(PID, 12).rename("reused").block(PROGRAM.start).pass(30).wake().exit();
    });
    canned.then_idle(0);
    let recorded = record(&canned, Target::Command, wall_time());
    recorded.assert_weight(&["again;[app]"], 100);
    recorded.assert_weight(&["reused;[app]"], 30);
    recorded.assert_weight(&["unsampled"], 0);
}

#[test]
fn a_wait_whose_sample_was_lost_keeps_its_length() {
    let canned = Canned::new(1);
    canned.then(|canned| _ = start_app(canned).block_unsampled().pass(40).wake());
    record(&canned, Target::Command, wall_time())
        .assert_weight(&["app;[unsampled];[unsampled: lost]"], 40);
}

#[test]
fn a_wait_does_not_get_the_end_of_a_later_one_when_switches_are_lost() {
    let canned = Canned::new(1);
    canned.then(|canned| {
        let main =
            start_app(canned).map(LIBRARY, "/none/libc.so").show("app", 'S', 1, 0).show_code(&CODE);
        let other = main.fork(PID, 11);
        main.block(PROGRAM.start).pass(10);
        for _ in 0..2000 {
            other.rename("other");
        }
        main.pass(20).wake().block(LIBRARY.start).show_blocked_at(LIBRARY.start);
    });
    canned.then_idle(1).then_idle(1).then(|canned| _ = canned.thread(PID, PID).pass(98).wake());
    let recorded =
        record(&canned, Target::Command, Sampling { ring_size: Some(128 << 10), ..wall_time() });
    recorded.assert_weight(&["app;", "[app]"], 10);
    recorded.assert_weight(&["app;", "[unsampled: lost]"], 20);
    recorded.assert_weight(&["app;", "libc.so"], 100);
}
