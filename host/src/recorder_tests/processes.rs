//! Following processes through lost records, reused ids and very many exits.

use super::*;

/// More mappings than a ring holds.
fn flood(thread: canned::Thread<'_>) -> canned::Thread<'_> {
    (0..8000).fold(thread, |thread, _| thread.map(0x90_0000..0x90_1000, "//anon"))
}

/// A kernel before 6.0, whose events do not count their losses.
fn refuse_loss_counts(attr: &Attr, cpu: u32, tid: Option<u32>) -> Option<i32> {
    (attr.read_format >> 4 != 0).then_some(libc::EINVAL).or(canned::refuse_hardware(attr, cpu, tid))
}

#[test]
fn a_mapping_that_was_lost_and_that_no_record_reveals_gives_no_wrong_name() {
    for refusal in [canned::refuse_hardware, refuse_loss_counts] {
        let canned = Canned::new(1);
        canned.state().refusal = refusal;
        canned.then(|canned| {
            _ = start_app(canned).map(LIBRARY, "/none/one.so").run(10, LIBRARY.start);
        });
        canned.then(|canned| {
            let main = flood(canned.thread(PID, PID)).map(LIBRARY, "/none/two.so");
            main.show("app", 'R', 1, 0)
                .show_code(&[(PROGRAM, "/none/app"), (LIBRARY, "/none/two.so")]);
            main.run(20, LIBRARY.start).run(40, PROGRAM.start);
        });
        canned.then(|canned| _ = canned.thread(PID, PID).run(80, LIBRARY.start));
        let recorded = record(&canned, Target::Command, sampling());
        assert_eq!(recorded.weight(&["one.so"]), 10.0);
        recorded.assert_weight(&["lost mapping"], 20);
        recorded.assert_weight(&["[app]"], 40);
        recorded.assert_weight(&["two.so"], 80);
        recorded.assert_warns("records of mappings and threads");
    }
}

#[test]
fn a_process_that_is_gone_after_a_loss_keeps_none_of_its_names() {
    let canned = Canned::new(1);
    canned.then(|canned| {
        let main = flood(start_app(canned).run(10, PROGRAM.start));
        main.exec("other").map(PROGRAM, "/none/other").run(20, PROGRAM.start).exit();
    });
    canned.then_idle(11_000).then_idle(1000).then_idle(1000);
    let is_forgotten = |source: &LiveSource| assert_eq!(source.table_sizes().processes, 0);
    let recorded = try_record(&canned, Target::Command, sampling(), is_forgotten).unwrap();
    assert_eq!((recorded.weight(&["[app]"]), recorded.weight(&["lost mapping"])), (10.0, 20.0));
}

#[test]
fn a_process_with_a_reused_pid_keeps_its_mappings_when_it_names_itself() {
    for pause in [0, 2000] {
        let canned = Canned::new(1);
        canned.then(|canned| _ = start_app(canned).fork(20, 20).exit()).then_idle(pause);
        canned
            .then(|canned| _ = canned.thread(PID, PID).fork(20, 20).rename("worker"))
            .then_idle(2000);
        canned.then(|canned| _ = canned.thread(20, 20).run(30, PROGRAM.start));
        assert_eq!(
            record(&canned, Target::Command, sampling()).folded,
            [("worker;[app]".into(), 30.0)]
        );
    }
}

#[test]
fn attaching_takes_in_the_descendants_that_are_there() {
    let canned = Canned::new(2);
    for (pid, parent, name) in
        [(PID, 1, "master"), (20, PID, "worker"), (30, 20, "helper"), (40, 1, "stranger")]
    {
        canned.thread(pid, pid).show(name, 'R', parent, 0).show_code(&[(PROGRAM, "/none/app")]);
        canned.then(move |canned| {
            _ = canned.thread(pid, pid).with_events_of(pid).run(10, PROGRAM.start);
        });
    }
    let recorded = record(&canned, Target::Processes(vec![PID]), sampling());
    let stacks = Vec::from_iter(recorded.folded.iter().map(|(stack, _)| stack));
    assert_eq!(stacks, ["helper;[app]", "master;[app]", "worker;[app]"]);
}

#[test]
fn a_thread_that_started_while_we_attached_counts_once_and_so_does_the_next_with_its_id() {
    let canned = Canned::new(1);
    canned.thread(PID, PID).show("app", 'R', 1, 0).show_code(&[(PROGRAM, "/none/app")]);
    canned.while_attaching(|canned| _ = canned.thread(PID, 11).show("late", 'R', 1, 0));
    // It has both the main thread's events and its own, and so has its heir.
    canned.then(|canned| _ = canned.thread(PID, 11).run(10, PROGRAM.start).exit());
    canned.then(|canned| {
        let reused = canned.thread(PID, PID).with_events_of(PID).fork(PID, 11);
        reused.rename("reused").run(20, PROGRAM.start).run_unsampled(40 * MILLISECOND);
    });
    let recorded = record(&canned, Target::Processes(vec![PID]), sampling());
    assert_eq!(
        [recorded.weight(&["late;[app]"]), recorded.weight(&["reused;[app]"])],
        [10.0, 20.0]
    );
    recorded.assert_weight(&["unsampled"], 40);
}

#[test]
fn nothing_is_left_of_processes_that_have_ended() {
    for target in [Target::AllCpus, Target::Command] {
        let canned = Canned::new(2);
        canned.state().has_bpf = true;
        canned.then(|canned| _ = start_app(canned).show("app", 'R', 1, 0));
        for first_pid in (100..20_100).step_by(100) {
            canned.then(move |canned| {
                for pid in first_pid..first_pid + 100 {
                    let child = canned.thread(PID, PID).fork(pid, pid).exec("short");
                    child.map(PROGRAM, &format!("/none/{pid}")).map(LIBRARY, "//anon");
                    // Its main thread exits first.
                    let thread = child.fork(pid, pid + 100_000);
                    child.exit().pass(1);
                    thread.run(1, PROGRAM.start).block(PROGRAM.start).wake().exit();
                }
            });
        }
        canned.then_idle(1000).then_idle(1000);
        let inspect = |source: &LiveSource| {
            let sizes = source.table_sizes();
            assert!(
                sizes.processes == 1 && sizes.threads <= 2 && sizes.modules < 2000,
                "{sizes:?}"
            );
        };
        let recorded = try_record(&canned, target, wall_time(), inspect).unwrap();
        assert_eq!(recorded.outcome.samples, 40_000);
    }
}
