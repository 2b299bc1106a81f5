//! `flow init`.

use crate::support::TestProject;

#[test]
fn init_writes_usable_workflows_and_keeps_edited_files() {
    let project = TestProject::empty();
    project.run_flow("init").assert_success();
    project
        .run_shell(
            "flow validate workflows/*.yaml && echo 'Always rhyme.' >> workflows/roles/luna.md",
        )
        .assert_success();
    project
        .run_flow("init")
        .assert_stdout_contains("Kept your workflows/roles/luna.md");
    assert!(project.has_file("schemas/workflow.schema.json"));
    project.write_file("src/app.py", "");
    project
        .run_shell("cd src; flow do 'review the code' --agent manual --yes")
        .assert_waiting_at("work.review.review");
    project
        .run_flow("brief work.review.review")
        .assert_stdout_contains("Always rhyme.");
}
