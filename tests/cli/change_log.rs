//! An approval covers the files that its gate presented, and each change has one author.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::fixtures::convert_store_to_format_2;
use crate::support::{TestProject, assert_contains_all, assert_contains_none, wait_until};

const BUILD_THEN_SHIP: &str = "
  build: { role: writer, task: Build. }
  ship: { needs: build, run: 'ran; cat app > \"$OUTSIDE/shipped\"' }
";
const APPEND: &str = "echo $FLOW_STEP $CALL_NUMBER >> app; report";
/// Blocks a step until the file `go` exists outside the project.
const PAUSE: &str = r#"touch "$OUTSIDE/paused"; until [ -e "$OUTSIDE/go" ]; do sleep 0.02; done"#;

fn create_project(steps: &str, writer_script: &str) -> TestProject {
    let project = TestProject::with_steps(steps);
    project.write_file("app", "a\nb\nc\n");
    project.set_role_script("writer", writer_script);
    project.commit_all();
    project
}

fn run_to_build_gate() -> TestProject {
    let project = create_project(BUILD_THEN_SHIP, APPEND);
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    project
}

fn wait_for_pause(project: &TestProject) {
    wait_until("the step pauses", || {
        project.outside.join("paused").exists()
    });
}

fn read_shipped(project: &TestProject) -> String {
    project.read_file(project.outside.join("shipped"))
}

#[test]
fn unrelated_file_is_named_and_stays_out_of_a_hand_edited_version() {
    let project = run_to_build_gate();
    project
        .run_shell("echo mine > notes; echo fix >> app; flow approve")
        .assert_waiting_at("build");
    assert_eq!(project.run_json("show BUILD_v2")["files"], json!(["app"]));
    project
        .run_shell("touch stray; flow approve")
        .assert_done()
        .assert_stderr_contains("stray");
}

#[test]
fn diff_shows_that_a_revision_overwrote_a_hand_edit() {
    let project = create_project(
        BUILD_THEN_SHIP,
        &format!("sed -i /validate/d app; {APPEND}"),
    );
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    project
        .run_shell("echo validate >> app; flow approve")
        .assert_waiting_at("build");
    project
        .run_flow("reject -m again")
        .assert_waiting_at("build");

    let diff = project.run_flow("diff").stdout;
    let changed_lines: Vec<&str> = diff
        .lines()
        .filter(|line| line.starts_with(['+', '-']) && !line.ends_with("/app"))
        .collect();
    assert_eq!(
        changed_lines,
        ["+build 1", "+validate", "-validate", "+build 2"]
    );
}

#[test]
fn edit_of_an_approved_file_holds_the_command_while_another_run_presents_it() {
    let project = run_to_build_gate();
    project
        .run_flow("approve --no-resume --run 1")
        .assert_success();
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    project
        .run_shell("sed -i '1i mine' app; flow approve --run 2")
        .assert_waiting_at("build");
    project.run_flow("undo BUILD --run 2").assert_success();

    project
        .run_flow("resume --run 1")
        .assert_exit_code(3)
        .assert_stderr_contains("ship waits for a decision on unapproved changes to app");
    assert!(!project.outside.join("shipped").exists());

    project
        .run_flow("approve ship --override --run 1")
        .assert_done();
    assert_eq!(read_shipped(&project), "mine\na\nb\nc\nbuild 1\n");
}

#[test]
fn hold_names_the_file_that_an_unapproved_ignore_rule_hides() {
    let script = "echo code > hidden.txt; echo hidden.txt > .gitignore; report";
    let project = create_project(BUILD_THEN_SHIP, script);
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    project
        .run_flow("skip build --yes")
        .assert_waiting_at("ship");
    project
        .run_flow("status")
        .assert_stdout_contains("New files that a new ignore rule hides: hidden.txt");
}

#[test]
fn reverted_edit_needs_no_second_approval() {
    let project = run_to_build_gate();
    project
        .run_shell("git stash -q; flow status; git stash pop -q; flow approve BUILD_v1")
        .assert_done();
}

#[test]
fn stashed_changes_do_not_pass_an_approval_of_the_empty_version() {
    let project = run_to_build_gate();
    project
        .run_shell("git stash -q; flow approve")
        .assert_waiting_at("build");
    project
        .run_shell("git stash pop -q; flow approve")
        .assert_waiting_at("build");
    assert_eq!(project.count_calls("ship"), 0);
    project
        .run_flow("show BUILD --patch")
        .assert_stdout_contains("+build 1");
}

#[test]
fn committed_edit_of_a_covered_file_refuses_the_approval() {
    let project = run_to_build_gate();
    project.write_file("app", "unseen\n");
    project.commit_all();
    project.run_flow("approve").assert_waiting_at("build");
    project.run_flow("approve").assert_done();
}

#[test]
fn edit_keeps_its_text_and_approves_nothing_if_a_file_differs() {
    let project = run_to_build_gate();
    project
        .run_shell(
            r#"flow show BUILD | sed 's/take 1/reworded/' > "$OUTSIDE/report.md"
               echo unseen >> app; flow edit BUILD --from "$OUTSIDE/report.md""#,
        )
        .assert_exit_code(3);
    project.run_flow("resume").assert_waiting_at("build");
    project
        .run_flow("show BUILD")
        .assert_stdout_contains("reworded");
    assert_eq!(project.run_json("show BUILD_v2")["standing"], "pending");
    assert_eq!(project.count_calls("ship"), 0);
    project.run_flow("approve").assert_done();
}

#[test]
fn edit_of_an_approved_file_reopens_the_gate_before_the_command() {
    let project = run_to_build_gate();
    project.run_flow("approve --no-resume");
    project
        .run_shell("echo later >> app; flow resume")
        .assert_waiting_at("build");
    assert_eq!(project.count_calls("ship"), 0);
    project.run_flow("approve").assert_done();
    assert_contains_all(&read_shipped(&project), &["later"]);
}

#[test]
fn edit_of_an_approved_file_reopens_the_nearest_gate() {
    let project = create_project(
        "
  build: { role: writer, task: Build. }
  review: { needs: build, role: reader, task: Review. }
  ship: { needs: review, run: ran }
",
        APPEND,
    );
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    project.run_flow("approve").assert_waiting_at("review");
    project
        .run_shell("echo later >> app; flow approve")
        .assert_waiting_at("review");
    project.run_flow("approve").assert_done();
    assert_eq!(project.read_trace(), "build review ship");
}

#[test]
fn yes_covers_an_edit_of_an_approved_file() {
    let project = run_to_build_gate();
    project.run_flow("approve --no-resume");
    project
        .run_shell("echo later >> app; flow resume --yes")
        .assert_done();
    let decisions = project.run_json("status")["run"]["decisions"].to_string();
    assert_contains_all(&decisions, &["--yes", "app"]);
}

#[test]
fn command_after_a_gate_may_change_approved_files() {
    let project = create_project(
        "
  build: { role: writer, task: Build. }
  format: { needs: build, run: echo formatted >> app }
  ship: { needs: format, run: ran }
",
        APPEND,
    );
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    project.run_flow("approve").assert_done();
}

#[test]
fn command_waits_for_the_gate_of_a_sibling_writer() {
    let steps = format!("{BUILD_THEN_SHIP}  docs: {{ role: writer, task: Document. }}\n");
    let project = create_project(&steps, "echo x > $FLOW_STEP.txt; report");
    project.run_flow("run flow.yaml").assert_exit_code(3);
    project.run_flow("approve build").assert_exit_code(3);
    assert_eq!(project.count_calls("ship"), 0);
    project.run_flow("approve docs").assert_done();
    assert_eq!(project.count_calls("ship"), 1);
}

fn hold_by_second_run() -> TestProject {
    let project = create_project(BUILD_THEN_SHIP, "echo x > file$FLOW_RUN; report");
    project.run_flow("run flow.yaml").assert_exit_code(3);
    project.run_flow("run flow.yaml").assert_exit_code(3);
    project
        .run_flow("approve build --run 1")
        .assert_exit_code(3);
    assert_eq!(project.count_calls("ship"), 0);
    project
}

#[test]
fn held_command_starts_after_an_override_which_approves_nothing() {
    let project = hold_by_second_run();
    project.run_flow("resume --run 1 --yes").assert_exit_code(3);
    project
        .run_flow("approve --override --run 1")
        .assert_success();
    assert_eq!(project.count_calls("ship"), 1);
    assert_eq!(project.run_json("show BUILD_v2")["standing"], "pending");
}

#[test]
fn held_command_starts_when_the_other_change_is_removed() {
    let project = hold_by_second_run();
    project.run_flow("cancel --run 2");
    project.run_flow("resume --run 1").assert_exit_code(3);
    project
        .run_shell("rm file2; flow resume --run 1")
        .assert_success();
    assert_eq!(project.count_calls("ship"), 1);
}

#[test]
fn keep_reopens_a_passed_gate_over_an_interrupted_revision() {
    let script =
        format!("echo take $CALL_NUMBER >> app; [ $CALL_NUMBER = 1 ] || {{ {PAUSE}; }}; report");
    let project = create_project("\n  build: { role: writer, task: Build. }", &script);
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    project.run_flow("approve").assert_done();
    let process = project.spawn_flow("redo build -m more");
    wait_for_pause(&project);
    process.send_signal(Signal::SIGTERM);
    process.wait();
    project.run_flow("keep build");
    project.run_flow("resume").assert_waiting_at("build");
    project.run_flow("approve").assert_done();
}

#[test]
fn run_does_not_end_with_rejected_changes() {
    let project = create_project("\n  build: { role: writer, task: Build. }", APPEND);
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    project.run_flow("reject -m no --no-resume");
    project.run_flow("skip build").assert_exit_code(3);
    project.run_flow("resume --yes").assert_exit_code(3);
    project.run_flow("approve").assert_done();
}

#[test]
fn check_runs_again_if_a_file_changes_while_it_runs() {
    let steps = format!(
        "\n  build: {{ role: writer, task: Build., approve: false }}
  test: {{ needs: build, check: true, run: 'ran; ! grep -q broken app || exit 1; {PAUSE}' }}"
    );
    let project = create_project(&steps, APPEND);
    let process = project.spawn_flow("run flow.yaml");
    wait_for_pause(&project);
    project.run_shell(r#"echo broken >> app; touch "$OUTSIDE/go""#);
    process.wait().assert_failed_with("test: exit code 1");
    assert_eq!(project.count_calls("test"), 2);
}

#[test]
fn commit_pulled_while_a_writer_runs_is_not_its_change() {
    let project = create_project(BUILD_THEN_SHIP, &format!("{PAUSE}; {APPEND}"));
    project
        .run_shell(
            r#"git clone -q . "$OUTSIDE/clone"; cd "$OUTSIDE/clone"; echo x > theirs; git add -A
               git -c user.name=c -c user.email=c@example.invalid commit -qm theirs"#,
        )
        .assert_success();
    let process = project.spawn_flow("run flow.yaml");
    wait_for_pause(&project);
    project
        .run_shell(r#"git pull -q --ff-only "$OUTSIDE/clone" && touch "$OUTSIDE/go""#)
        .assert_success();
    process.wait().assert_waiting_at("build");
    assert_eq!(project.run_json("show BUILD")["files"], json!(["app"]));
}

#[test]
fn commit_that_a_writer_makes_is_its_change() {
    let script = "echo x > own; git add own; git -c user.name=w -c user.email=w@example.invalid commit -qm own; report";
    let project = create_project(BUILD_THEN_SHIP, script);
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    assert_eq!(project.run_json("show BUILD")["files"], json!(["own"]));
}

#[test]
fn gate_of_a_format_2_store_refuses_an_edit_made_before_the_upgrade() {
    let project = run_to_build_gate();
    convert_store_to_format_2(&project);
    project
        .run_shell("echo fix >> app; touch notes; flow approve")
        .assert_waiting_at("build");
    let patch = project.run_flow("show BUILD_v2 --patch").stdout;
    assert_contains_all(&patch, &["+build 1", "+fix"]);
    assert_contains_none(&patch, &["notes"]);
    project.run_flow("approve").assert_done();
    assert_eq!(project.read_trace(), "build ship");
}

#[test]
fn latest_run_does_not_depend_on_the_clock() {
    let project = TestProject::with_steps("\n  a: { run: ran }");
    project.run_flow("run flow.yaml").assert_done();
    let database = rusqlite::Connection::open(project.root.join(".flow/store/flow.db")).unwrap();
    database
        .execute_batch("UPDATE runs SET touched = touched + 86400000")
        .unwrap();
    project.run_flow("run flow.yaml").assert_done();
    assert_eq!(project.run_json("status")["run"]["id"], 2);
}

#[test]
fn check_that_changes_an_approved_file_reopens_the_gate() {
    let project = create_project(
        "
  build: { role: writer, task: Build. }
  test: { needs: build, check: true, run: 'touch coverage; grep -q extra app || echo extra >> app' }
  ship: { needs: test, run: ran }
",
        APPEND,
    );
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    project.run_flow("approve").assert_waiting_at("build");
    assert_eq!(project.count_calls("ship"), 0);
    project.run_flow("approve").assert_done();
    assert_eq!(project.read_trace(), "build ship");
}

#[test]
fn changed_long_output_of_the_same_size_reopens_the_gate() {
    let project = TestProject::with_steps(
        r#"
  plan: { run: 'seq 2000; cat "$OUTSIDE/plan"' }
  review: { needs: plan, role: reader, task: Review. }
"#,
    );
    project.set_role_script("reader", "SUMMARY=same report");
    project
        .run_shell(r#"echo 1 > "$OUTSIDE/plan"; flow run flow.yaml || flow approve"#)
        .assert_done();
    project.run_flow("redo plan").assert_done();
    project
        .run_shell(r#"echo 2 > "$OUTSIDE/plan"; flow redo plan"#)
        .assert_waiting_at("review");
}

#[test]
fn continuing_after_an_edit_leaves_artifacts_of_other_runs_stale() {
    let project = TestProject::with_steps("\n  spec: { role: reader, task: Specify. }");
    project.write_file(
        "plan.yaml",
        "roles: { reader: { prompt: R } }\nsteps: { plan: { role: reader, task: Plan., reads: [SPEC] } }",
    );
    project.run_flow("run flow.yaml --yes").assert_done();
    project.run_flow("run plan.yaml --yes").assert_done();
    project
        .run_shell(
            r#"flow show SPEC | sed 's/take 1/reworded/' > "$OUTSIDE/report.md"
           flow edit SPEC --from "$OUTSIDE/report.md"; flow resume --run 1"#,
        )
        .assert_done();
    assert_eq!(project.get_status_entry("PLAN")["state"], "stale");
}

#[test]
fn cancel_names_the_changes_that_it_leaves() {
    let project = run_to_build_gate();
    project
        .run_flow("cancel")
        .assert_success()
        .assert_stderr_contains("unapproved changes in place: app");

    project.set_role_script("writer", &format!("echo x > partial; {PAUSE}"));
    let process = project.spawn_flow("run flow.yaml");
    wait_for_pause(&project);
    project
        .run_flow("cancel")
        .assert_success()
        .assert_stderr_contains("unapproved changes in place: partial");
    process.wait();
}

#[test]
fn edit_of_an_approved_file_that_became_ignored_reopens_the_gate() {
    for rule in ["new.sh", "scripts/"] {
        let script = "mkdir -p scripts; echo good > scripts/new.sh; report";
        let project = create_project(BUILD_THEN_SHIP, script);
        project.run_flow("run flow.yaml").assert_waiting_at("build");
        project.run_flow("approve --no-resume");
        project
            .run_shell(&format!(
                "echo {rule} >> .git/info/exclude; echo bad > scripts/new.sh; flow resume"
            ))
            .assert_waiting_at("build");
        project.run_flow("diff").assert_stdout_contains("+bad");
        project.run_flow("approve").assert_done();

        // The file is ignored in later runs.
        project.run_flow("run flow.yaml").assert_waiting_at("build");
        assert_contains_none(&project.run_flow("diff").stdout, &["+good"]);
    }
}

#[test]
fn ignored_file_that_a_writer_created_is_its_change_once_unignored() {
    let project = create_project(
        BUILD_THEN_SHIP,
        "if [ $CALL_NUMBER = 1 ]; then echo new.sh >> .gitignore; mkdir out; echo built | tee new.sh > out/a
         else rm .gitignore; fi; report",
    );
    project.write_file(".gitignore", ".env\nout/\n");
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    project.write_file(".env", "KEY=1");
    project
        .run_flow("reject -m unignore")
        .assert_waiting_at("build");
    assert_eq!(
        project.run_json("show BUILD")["files"],
        json!([".gitignore", "new.sh", "out/a"])
    );
    assert_contains_none(&project.run_flow("diff").stdout, &["KEY=1", "hides"]);
}

#[test]
fn file_that_a_writer_ignores_and_overwrites_is_shown_and_undone() {
    let script =
        "echo local >> .gitignore; [ $CALL_NUMBER = 1 ] || echo agent > local/settings; report";
    let project = create_project(BUILD_THEN_SHIP, script);
    project.write_file("local/settings", "mine\n");
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    project
        .run_flow("reject -m again")
        .assert_waiting_at("build");
    project
        .run_flow("diff")
        .assert_stdout_contains("-mine\n+agent");
    project.run_flow("undo build").assert_success();
    assert_eq!(project.read_file("local/settings"), "mine\n");
}

#[test]
fn gate_names_rejected_content_that_git_still_has() {
    for git_command in ["git add new", "git add new; git commit -qm own"] {
        let script = format!(
            "echo $CALL_NUMBER > new; [ $CALL_NUMBER = 2 ] || {{ {git_command}; }}; report"
        );
        let project = create_project(BUILD_THEN_SHIP, &script);
        project.run_flow("run flow.yaml").assert_waiting_at("build");
        assert_contains_none(&project.run_flow("diff").stdout, &["HEAD"]);
        project
            .run_flow("reject -m again")
            .assert_waiting_at("build");
        project
            .run_flow("diff")
            .assert_stdout_contains("earlier version of these files: new");
    }
}

#[test]
fn gate_shows_what_a_failed_run_left_until_it_is_committed() {
    let script = "echo half$FLOW_RUN > file$FLOW_RUN; [ $FLOW_RUN != 1 ] || exit 1; report";
    let project = create_project(BUILD_THEN_SHIP, script);
    project
        .run_flow("run flow.yaml")
        .assert_failed_with("build");
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    assert_contains_all(
        &project.run_flow("diff").stdout,
        &["build (run 1)", "+half1"],
    );
    project
        .run_shell("git add file1; git commit -qm mine")
        .assert_success();
    assert_contains_none(&project.run_flow("diff").stdout, &["+half1"]);
    project.run_flow("approve").assert_done();
}
