//! `flow resume --reload` and `--watch`.

use nix::sys::signal::Signal;

use crate::fixtures::SPEC_THEN_PLAN;
use crate::support::{PseudoTerminal, TestProject, assert_contains_all, wait_until};

const WATCHING_MESSAGE: &str = "Watching for changes";

/// Replaces `old` with `new` in `file` by an atomic rename, as editors do.
fn replace_in_file(project: &TestProject, file: &str, old: &str, new: &str) {
    let text = project.read_file(file);
    assert!(text.contains(old), "{file} does not contain {old:?}");
    project.write_file("saving.tmp", text.replace(old, new));
    std::fs::rename(project.root.join("saving.tmp"), project.root.join(file)).unwrap();
}

#[test]
fn unstarted_step_uses_new_definition_without_confirmation() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    replace_in_file(
        &project,
        "flow.yaml",
        "task: Plan.",
        "task: 'Plan {{ inputs.depth }}.'",
    );
    project
        .run_flow("resume --reload")
        .assert_exit_code(2)
        .assert_stderr_contains("depth");
    replace_in_file(
        &project,
        "flow.yaml",
        "roles:",
        "inputs: { depth: {} }\nroles:",
    );
    project
        .run_flow("resume --reload")
        .assert_user_error("requires a `default`");
    replace_in_file(
        &project,
        "flow.yaml",
        "depth: {}",
        "depth: { default: deeply }",
    );
    project
        .run_flow("resume --reload")
        .assert_waiting_at("spec")
        .assert_stderr_contains("changes plan");
    project.run_flow("approve --yes").assert_done();
    assert_contains_all(&project.read_last_briefing("plan"), &["Plan deeply."]);
    assert_eq!(project.read_trace(), "spec plan");
}

#[test]
fn redoing_finished_agent_step_requires_approval_despite_yes() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    project.run_flow("run flow.yaml --yes").assert_done();
    replace_in_file(&project, "flow.yaml", "Specify.", "Specify more.");
    project
        .run_flow("resume --reload --yes")
        .assert_waiting_at("spec")
        .assert_stderr_contains("stale after the reload: spec")
        .assert_stderr_contains("flow keep spec");
    project.run_flow("resume").assert_waiting_at("spec");
    assert_eq!(project.read_trace(), "spec plan");
    project.run_flow("approve").assert_done();
    assert_contains_all(&project.read_last_briefing("spec"), &["+Specify more."]);
    project
        .run_flow("why spec")
        .assert_stdout_contains("its task, its command or its item changed");
    assert_eq!(project.read_trace(), "spec plan spec plan");

    replace_in_file(&project, "flow.yaml", "You read.", "You read closely.");
    project
        .run_flow("resume --reload")
        .assert_waiting_at("spec");
    project.run_flow("keep spec").assert_waiting_at("plan");
    project.run_flow("keep plan").assert_done();
    assert_eq!(project.read_trace(), "spec plan spec plan");
}

#[test]
fn changed_command_reruns_and_dependent_agent_step_waits() {
    let project = TestProject::with_steps(
        "\n  fact: { run: ran }\n  spec: { role: reader, needs: fact, task: T }",
    );
    project.run_flow("run flow.yaml --yes").assert_done();
    replace_in_file(&project, "flow.yaml", "run: ran", "run: ran; true");
    project
        .run_flow("resume --reload")
        .assert_waiting_at("spec");
    assert_eq!(project.read_trace(), "fact spec fact");
}

#[test]
fn formatting_changes_rerun_nothing() {
    let project = TestProject::with_steps(&format!(
        "{SPEC_THEN_PLAN}finally: {{ cleanup: {{ run: ran }} }}"
    ));
    project.run_flow("run flow.yaml --yes").assert_done();
    replace_in_file(
        &project,
        "flow.yaml",
        "{ role: reader, task: Specify. }",
        "# Why.\n    task: *task\n    role: \"reader\"",
    );
    replace_in_file(
        &project,
        "flow.yaml",
        "roles:",
        "x-task: &task Specify.\nroles:",
    );
    project
        .run_flow("resume --reload")
        .assert_done()
        .assert_stderr_contains("no step changed");
    assert_eq!(project.read_trace(), "spec plan cleanup");
    assert!(!project.run_flow("resume").stderr.contains("frozen"));
}

#[test]
fn weakening_gate_requires_confirmation() {
    for (old, new) in [
        ("task: Specify.", "task: Specify., approve: false"),
        ("task: Specify.", "task: Specify., approve: 1 == 2"),
        ("task: Plan.", "task: Plan., if: 1 == 2"),
        ("needs: spec, ", ""),
        ("  plan: { role: reader, needs: spec, task: Plan. }", ""),
    ] {
        let project = TestProject::with_steps(SPEC_THEN_PLAN);
        project.run_flow("run flow.yaml").assert_waiting_at("spec");
        replace_in_file(&project, "flow.yaml", old, new);
        project
            .run_flow("resume --reload --yes")
            .assert_user_error("weakens the gate");
        assert_eq!(project.read_trace(), "spec");
        assert_eq!(project.get_run_state(), "waiting");
        project
            .run_flow("resume --reload --confirm --yes")
            .assert_done();
    }
}

#[test]
fn failed_run_resumes_with_fixed_workflow() {
    let project = TestProject::with_steps(
        "\n  first: { run: ran }\n  second: { needs: first, run: 'false' }",
    );
    project
        .run_flow("run flow.yaml")
        .assert_exit_code(1)
        .assert_stderr_contains("flow resume --reload");
    replace_in_file(&project, "flow.yaml", "'false'", "ran");
    project.run_flow("resume --reload").assert_done();
    assert_eq!(project.read_trace(), "first second");
}

#[test]
fn watch_follows_all_sources_and_survives_invalid_saves_and_run_end() {
    let project =
        TestProject::with_workflow("roles: team\nsteps:\n  inner: { uses: parts/inner.yaml }\n");
    project.write_file("team/reader.md", "You read.");
    project.write_file("parts/inner.yaml", "steps:\n  one: { run: ran }\n");
    let process = project.spawn_flow("run flow.yaml --watch");
    process.wait_for_output(WATCHING_MESSAGE, 1);
    assert_eq!(project.get_run_state(), "done");

    project.write_file("parts/inner.yaml", "steps:\n  one: { run: ");
    process
        .wait_for_output("continues with the previous workflow", 1)
        .wait_for_output("parts/inner.yaml:2", 1);
    project
        .run_shell("rm -r parts; mkdir parts")
        .assert_success();
    project.write_file(
        "parts/inner.yaml",
        "steps:\n  one: { run: ran }\n  two: { role: late, task: T }\n",
    );
    process.wait_for_output("`late`", 1);
    project.write_file("team/late.md", "You came late.");
    process
        .wait_for_output("adds inner.two", 1)
        .wait_for_output("flow approve TWO_v1", 1);
    project.run_flow("approve").assert_success();
    process.wait_for_output(WATCHING_MESSAGE, 2);
    replace_in_file(&project, "team/late.md", "late", "very late");
    process.wait_for_output("waits for confirmation to rerun", 1);
    project.run_flow("approve --yes").assert_success();
    process
        .wait_for_output(WATCHING_MESSAGE, 3)
        .send_signal(Signal::SIGINT);
    process.wait().assert_exit_code(0);
    assert_eq!(project.read_trace(), "inner.one inner.two inner.two");
}

#[test]
fn workflow_changes_by_writer_are_not_reloaded() {
    let project = TestProject::with_steps(
        "\n  build: { role: writer, task: T }\n  test: { needs: build, run: ran }\n",
    );
    project.set_role_script(
        "writer",
        "sed -i 's/run: ran/run: touch tampered/' flow.yaml; report",
    );
    let process = project.spawn_flow("run flow.yaml --watch");
    process
        .wait_for_output("while an agent with write access was running", 1)
        .wait_for_output("flow approve BUILD_v1", 1);
    replace_in_file(&project, "flow.yaml", "You read.", "You read well.");
    project
        .run_flow("resume --reload")
        .assert_user_error("while an agent with write access was running");
    process.send_signal(Signal::SIGINT);
    process.wait();
    project
        .run_flow("resume --reload")
        .assert_user_error("while an agent with write access was running");
    project.run_flow("resume --yes").assert_done();
    assert_eq!(project.count_calls("test"), 1);
    assert!(!project.has_file("tampered"));
}

#[test]
fn running_step_finishes_and_is_then_reevaluated_or_dropped() {
    let blocking_command = r#"'ran; until [ -e "$OUTSIDE/go" ]; do sleep 0.02; done"#;
    let project = TestProject::with_steps(&format!(
        "
  changed: {{ run: {blocking_command}; : 1' }}
  removed: {{ run: {blocking_command}' }}
"
    ));
    let process = project.spawn_flow("run flow.yaml --watch");
    wait_until("both steps start", || {
        project.count_calls("changed") + project.count_calls("removed") == 2
    });
    project.write_file(
        "flow.yaml",
        format!("steps:\n  changed: {{ run: {blocking_command}; : 2' }}\n"),
    );
    process.wait_for_output("removes removed; changes changed", 1);
    project.create_marker_file("go");
    process.wait_for_output("The run has ended: done", 1);
    assert_eq!(
        ["changed", "removed"].map(|step| project.count_calls(step)),
        [2, 1]
    );
}

#[test]
fn terminal_shows_reload_error_and_prompts_again() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    let mut terminal = PseudoTerminal::spawn(&project, "run flow.yaml --watch");
    terminal.wait_for_output("stop for now");
    replace_in_file(&project, "flow.yaml", "needs: spec", "needs: spce");
    terminal
        .wait_for_output("`spce`")
        .wait_for_output("approval of SPEC_v1")
        .wait_for_output("stop for now");
    replace_in_file(
        &project,
        "flow.yaml",
        "needs: spce, task: Plan.",
        "needs: spec, task: Plan well.",
    );
    terminal
        .wait_for_output("changes plan")
        .wait_for_output("approval of SPEC_v1")
        .wait_for_output("stop for now")
        .send_line("a");
    terminal
        .wait_for_output("approval of PLAN_v1")
        .wait_for_output("stop for now")
        .send_line("s")
        .assert_exit_code(3);
    assert_contains_all(&project.read_last_briefing("plan"), &["Plan well."]);
}

#[test]
fn validate_watch_follows_symlinked_role_file() {
    let project = TestProject::with_workflow(
        "roles: { reader: reader.md }\nsteps: { spec: { role: reader, task: T } }",
    );
    project.write_file("elsewhere/real.md", "You read.");
    project
        .run_shell("ln -s elsewhere/real.md reader.md")
        .assert_success();
    let process = project.spawn_flow("validate flow.yaml --watch");
    process.wait_for_output("is valid", 1);
    project.write_file("elsewhere/real.md", "---\nacess: write\n---\nYou read.");
    process.wait_for_output("`acess`", 1);
    replace_in_file(&project, "elsewhere/real.md", "acess", "access");
    process.wait_for_output("is valid", 2);
}

#[test]
fn truncated_save_runs_no_partial_command_and_keeps_once() {
    let workflow = "steps:
  publish:
    run: ran; touch published
    once: true
  tell:
    run: touch told
";
    let project = TestProject::with_workflow(workflow);
    let process = project.spawn_flow("run flow.yaml --watch");
    process.wait_for_output(WATCHING_MESSAGE, 1);
    project.write_file("flow.yaml", workflow.strip_suffix("ld\n").unwrap());
    process.wait_for_output("appears to be truncated", 1);
    project.write_file("flow.yaml", workflow.split("    once").next().unwrap());
    process.wait_for_output("removes `once` from publish", 1);
    project.write_file("flow.yaml", workflow);
    process.wait_for_output("match the run's workflow again", 1);
    assert_eq!(project.count_calls("publish"), 1);
    assert!(!project.has_file("to"));
}
