//! What an isolated step does besides its merged changes, and the patches that gates show.

use crate::support::{TestProject, assert_contains_all, assert_contains_none};

fn create_isolated_project(script: &str) -> TestProject {
    let project = TestProject::with_steps("\n  build: { role: writer, task: T, isolate: true }");
    project.write_file("app.txt", "1\n2\n3\n4\n5\n6\n7\n");
    let root = project.root.display();
    project.set_role_script("writer", &format!("PROJECT='{root}'; {script}; report"));
    project
}

#[test]
fn patch_matches_files_after_conflict_resolution() {
    let cases = [
        ("project", ["+last"; 2], ["+agent", "-1"]),
        ("step", ["-user", "+agent"], ["+user", "-1\n"]),
    ];
    for (side, expected_lines, unexpected_lines) in cases {
        let project = create_isolated_project(
            r#"sed -i s/1/agent/ app.txt; echo last >> app.txt; sed -i s/1/user/ "$PROJECT/app.txt""#,
        );
        project.run_flow("run flow.yaml").assert_waiting_at("build");
        project
            .run_flow(&format!("answer {side}"))
            .assert_waiting_at("build")
            .assert_stderr_contains("flow restore 1");
        let patch = project.run_flow("show BUILD --patch").stdout;
        assert_contains_all(&patch, &expected_lines);
        assert_contains_none(&patch, &unexpected_lines);
        project.run_flow("undo BUILD").assert_success();
        assert_eq!(project.read_file("app.txt"), "user\n2\n3\n4\n5\n6\n7\n");
    }
}

#[test]
fn patch_shows_text_regardless_of_attributes() {
    let project = create_isolated_project(
        "echo agent >> app.txt; echo hidden > global.txt; printf 'a\\0b' > image.bin",
    );
    project.write_file(".gitattributes", "app.txt -diff\n*.bin diff\n");
    project.commit_all();
    project
        .run_shell("mkdir -p ~/.config/git; echo 'global.txt binary' > ~/.config/git/attributes")
        .assert_success();
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    assert_contains_all(
        &project.run_flow("show BUILD --patch").stdout,
        &["+agent", "+hidden", "b/image.bin differ"],
    );
}

#[test]
fn doctor_accepts_patch_that_earlier_release_wrote_with_attributes() {
    let project = create_isolated_project("echo agent >> app.txt");
    project.write_file(".gitattributes", "app.txt -diff\n");
    project.run_flow("run flow.yaml --yes").assert_done();
    project
        .run_shell(
            "sed -i '3,$d' .flow/store/artifacts/BUILD_v1.patch
             echo 'Binary files a/app.txt and b/app.txt differ' >> .flow/store/artifacts/BUILD_v1.patch",
        )
        .assert_success();
    project.run_flow("doctor").assert_success();
}

#[test]
fn write_through_link_into_project_is_reported() {
    let project = create_isolated_project(r#"ln -s "$PROJECT/app.txt" link; echo agent >> link"#);
    project
        .run_flow("run flow.yaml --yes")
        .assert_waiting_at("build")
        .assert_stderr_contains("app.txt")
        .assert_stderr_contains("symbolic");
}

#[test]
fn unused_link_into_project_is_not_reported() {
    let project = create_isolated_project("cat link > copy.txt");
    project
        .run_shell(r#"ln -s "$PWD/app.txt" link"#)
        .assert_success();
    project.run_flow("run flow.yaml --yes").assert_done();
}

#[test]
fn reject_saves_ignored_output_as_restore_point() {
    let project = create_isolated_project("mkdir out; echo $CALL_NUMBER > out/model");
    project.write_file(".gitignore", "out/\n");
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    project
        .run_flow("reject -m again")
        .assert_waiting_at("build")
        .assert_stderr_contains("flow restore 1");
    project.run_flow("restore 1").assert_success();
    assert_eq!(project.read_file("out/model"), "1\n");
}

#[test]
fn merge_preserves_permissions() {
    let project = create_isolated_project("echo agent >> app.txt; chmod +x app.txt");
    project.run_shell("chmod 640 app.txt").assert_success();
    project.run_flow("run flow.yaml --yes").assert_done();
    project
        .run_shell("ls -l app.txt")
        .assert_stdout_contains("-rwxr-x---");
}
