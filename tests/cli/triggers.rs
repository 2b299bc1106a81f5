//! `triggers`, which start new runs of a workflow, at most one at a time.

use crate::support::{TestProject, assert_contains_all, wait_until};

/// Appends the trigger to `$OUTSIDE/triggers.log`, and then blocks while `$OUTSIDE/hold` exists.
const LOG_TRIGGER_STEP: &str = r#"
  log:
    env: { TRIGGER: "{{ run.trigger }} {{ run.changed | join(',') }}" }
    run: |
      echo "$TRIGGER" >> "$OUTSIDE/triggers.log"
      while [ -e "$OUTSIDE/hold" ]; do sleep 0.02; done
"#;

fn read_trigger_log(project: &TestProject) -> Vec<String> {
    let log = std::fs::read_to_string(project.outside.join("triggers.log")).unwrap_or_default();
    log.lines().map(|line| line.trim().to_owned()).collect()
}

fn wait_for_run_count(project: &TestProject, count: usize) {
    wait_until("the next run has started", || {
        read_trigger_log(project).len() >= count
    });
}

#[test]
fn changes_during_run_coalesce_into_one_run() {
    let project = TestProject::with_steps(&format!(
        "{LOG_TRIGGER_STEP}triggers: {{ change: [src/, '!*.md'] }}"
    ));
    project.write_file(".gitignore", "*.o");
    project.create_marker_file("hold");
    let watcher = project.spawn_flow("run flow.yaml");
    wait_for_run_count(&project, 1);
    project
        .run_flow("run flow.yaml")
        .assert_user_error("another flow process already watches");
    for file in [
        "src/a.rs", "src/b.rs", "src/a.rs", "src/a.o", "src/a.md", "other.rs",
    ] {
        project.write_file(file, "x");
    }
    std::fs::remove_file(project.outside.join("hold")).unwrap();
    wait_for_run_count(&project, 2);
    project.run_shell("rm src/b.rs").assert_success();
    wait_for_run_count(&project, 3);
    wait_until("the run is done", || project.get_run_state() == "done");
    watcher.send_signal(nix::sys::signal::Signal::SIGINT);
    watcher
        .wait()
        .assert_exit_code(130)
        .assert_stderr_contains("Changed: src/a.rs, src/b.rs");
    assert_eq!(
        read_trigger_log(&project),
        ["person", "change src/a.rs,src/b.rs", "change src/b.rs"]
    );
    project.run_flow("run flow.yaml --once").assert_done();
}

#[test]
fn interval_does_not_fire_while_run_waits_even_after_restart() {
    let project = TestProject::with_steps(&format!(
        "{LOG_TRIGGER_STEP}    approve: true\ntriggers: {{ every: 1s }}"
    ));
    let first = project.spawn_flow("run flow.yaml");
    wait_until("the run is waiting", || {
        project.get_run_state() == "waiting"
    });
    first.kill();
    let _watcher = project.spawn_flow("run flow.yaml");
    std::thread::sleep(std::time::Duration::from_millis(1500));
    assert_eq!(read_trigger_log(&project).len(), 1);
    for count in [2, 3] {
        wait_until("the run is waiting", || {
            project.get_run_state() == "waiting"
        });
        project.run_flow("approve").assert_success();
        wait_for_run_count(&project, count);
    }
    assert_eq!(read_trigger_log(&project), ["person", "person", "interval"]);
}

#[test]
fn own_writes_trigger_bounded_number_of_runs() {
    let steps = format!(
        "{LOG_TRIGGER_STEP}  build: {{ role: writer, task: B. }}
  stamp: {{ run: echo x >> stamp, needs: build }}"
    );
    let project = TestProject::with_steps(&format!("{steps}\ntriggers: {{ change: '*' }}"));
    project.set_role_script("writer", "echo $CALL_NUMBER > built; report");
    let _watcher = project.spawn_flow("run flow.yaml --yes");
    wait_for_run_count(&project, 3);
    wait_until("the run is done", || project.get_run_state() == "done");
    std::thread::sleep(std::time::Duration::from_millis(1500));
    assert_eq!(
        read_trigger_log(&project),
        ["person", "change stamp", "change stamp"]
    );
    project.write_file("stamp", "user edit");
    wait_for_run_count(&project, 4);
}

#[test]
fn patrol_briefing_lists_changed_files() {
    let project = TestProject::with_workflow("");
    project.set_role_script("scout", r#"report '"data": {"coverage": 1, "areas": []}'"#);
    let _watcher = project.spawn_flow("run scout -i strategy=patrol");
    wait_until("the mapping run is done", || {
        project.get_run_state() == "done"
    });
    project.write_file("new.rs", "");
    wait_until("the patrol run is done", || {
        project.count_calls("patrol") == 1 && project.get_run_state() == "done"
    });
    assert_contains_all(
        &project.read_last_briefing("patrol"),
        &["These files have changed: new.rs."],
    );
}

#[test]
fn invalid_triggers_are_located() {
    let cases = [
        ("{ every: 5 }", "invalid interval `5`"),
        ("{ if: 'true' }", "defines no trigger"),
        ("{ every: 1h, if: project.has_code }", "only `inputs`"),
        (
            "{ every: '{{ inputs.missing }}' }",
            "unknown input `missing`",
        ),
    ];
    for (triggers, expected_error) in cases {
        let project = TestProject::with_workflow(&format!(
            "triggers: {triggers}\nsteps: {{ a: {{ run: ran }} }}"
        ));
        project
            .run_flow("validate flow.yaml")
            .assert_user_error(expected_error)
            .assert_stderr_contains("flow.yaml:1");
    }
}
