//! Skill discovery, lenient loading, strict validation, and use by roles.

use serde_json::{Value, json};

use crate::support::{TestProject, assert_contains_all, assert_contains_none, wait_until};

fn build_skill_file(name: &str, body: &str) -> String {
    format!("---\nname: {name}\ndescription: About {name}.\n---\n{body}\n")
}

/// Returns the `flow skills list` entry of `name`, or null if it is not listed.
fn find_listed_skill(project: &TestProject, name: &str) -> Value {
    let listing = project.run_json("skills list");
    listing["skills"]
        .as_array()
        .unwrap()
        .iter()
        .find(|skill| skill["name"] == name)
        .cloned()
        .unwrap_or_default()
}

/// Creates a project with three skills and one step that gives `task` to the role defined by
/// `role`.
fn create_project_with_role(role: &str, task: &str) -> TestProject {
    let project = TestProject::with_workflow(&format!(
        "inputs: {{ request: {{ default: '' }} }}
roles: {{ r: {role} }}
steps: {{ a: {{ role: r, task: '{task}' }} }}"
    ));
    for name in ["lint", "deploy", "other"] {
        project.write_file(
            &format!(".agents/skills/{name}/SKILL.md"),
            build_skill_file(name, &format!("How to {name}.")),
        );
    }
    project
}

#[test]
fn nonstandard_skill_files_load_with_name_and_description() {
    let cases = [
        (
            "a/SKILL.md",
            "\u{feff}---\r\nname: crlf\r\ndescription: Saved on Windows\r\n---\r\nBody",
            "crlf",
            "Saved on Windows",
        ),
        (
            "b/skill.md",
            "---\nname: Lower File\ndescription: >-\n  Folded\n  text\ntags: [a, b]\n---\n",
            "Lower File",
            "Folded text",
        ),
        (
            "c/d/e/SKILL.md",
            "\n---\nname: 1.10\ndescription: 42\n---\nBody",
            "1.10",
            "42",
        ),
        (
            "colon/SKILL.md",
            "---\nname: colon\ndescription: Use when: it fails,\n  or: hangs\n---\n",
            "colon",
            "Use when: it fails, or: hangs",
        ),
        (
            "two/SKILL.md",
            "---\nname: outer\ndescription: Outer\n---\n\n---\nname: inner\nx: a: b\n---\nBody",
            "outer",
            "Outer",
        ),
        (
            "mac/SKILL.md",
            "---\rname: cr\rdescription: Old line ends\r---\rBody",
            "cr",
            "Old line ends",
        ),
        (
            "bare/SKILL.md",
            "# Only a heading\n\nBody",
            "bare",
            "Only a heading",
        ),
        (
            "nameless/SKILL.md",
            "---\ndescription: \"用中文\"\n---\nBody",
            "nameless",
            "用中文",
        ),
    ];
    let project = TestProject::empty();
    for (path, text, ..) in cases {
        project.write_file(&format!(".claude/skills/{path}"), text);
    }
    project.write_file(".claude/skills/a-open/SKILL.md", "\n---\nname: open\n");
    project.write_file(
        ".claude/skills/a-yaml/SKILL.md",
        "---\nname: yaml\nlist: [\n---\n",
    );
    project.write_file(
        ".claude/skills/a-latin/SKILL.md",
        b"---\nname: caf\xe9\n---\n",
    );
    for (path, _, name, description) in cases {
        assert_eq!(
            find_listed_skill(&project, name)["description"],
            description,
            "{path}"
        );
    }
    assert_eq!(project.run_json("skills show two")["body"], "Body");
    let list = project.run_flow("skills list").assert_success();
    list.assert_stderr_contains("a-open/SKILL.md:2:1")
        .assert_stderr_contains("unclosed front matter")
        .assert_stderr_contains("a-yaml/SKILL.md:3")
        .assert_stderr_contains("invalid UTF-8 on line 2");
    project
        .run_flow("skills show a-open")
        .assert_user_error("unclosed front matter");
}

#[test]
fn project_skills_shadow_user_skills_which_shadow_builtin() {
    let project = TestProject::empty();
    assert_eq!(
        find_listed_skill(&project, "debugging")["origin"],
        "shipped"
    );
    project.write_file(
        "../outside/home/.claude/skills/debugging/SKILL.md",
        build_skill_file("debugging", "Mine."),
    );
    assert_eq!(find_listed_skill(&project, "debugging")["origin"], "user");
    project.write_file(".agents/skills/deep/er/debugging/SKILL.md", "");
    project
        .run_flow("skills show debugging")
        .assert_user_error("cannot load skill `debugging`");
    project.write_file(
        ".agents/skills/deep/er/debugging/SKILL.md",
        build_skill_file("debugging", "Ours."),
    );
    project
        .run_shell(
            "mkdir .claude; ln -s ../.agents/skills .claude/skills; ln -s .. .agents/skills/loop",
        )
        .assert_success();
    project
        .run_flow("skills show debugging")
        .assert_stdout_contains("Ours.");
    assert_eq!(
        project.run_json("skills list")["hidden"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn skills_check_is_strict_and_builtin_skills_pass() {
    let project = TestProject::empty();
    project.run_flow("init").assert_success();
    project
        .run_flow("skills check")
        .assert_success()
        .assert_stderr_contains("Valid: 4 of 4");
    let description = "x".repeat(1025);
    project.write_file(
        "s/one/SKILL.md",
        format!(
            "---\nname: two\ndescription: {description}\nrisk: low\nmetadata: {{ v: 1 }}\n---\n"
        ),
    );
    project.write_file(
        "s/colon/SKILL.md",
        "---\nname: colon\ndescription: a: b\n---\n",
    );
    let check = project
        .run_flow("skills check s")
        .assert_exit_code(2)
        .assert_stderr_contains("does not match the directory name")
        .assert_stderr_contains("exceeds the limit of 1024")
        .assert_stderr_contains("SKILL.md:4:1");
    check
        .assert_stderr_contains("unknown field `risk`")
        .assert_stderr_contains("expected a map of strings")
        .assert_stderr_contains("colon/SKILL.md:3")
        .assert_stderr_contains("Valid: 0 of 2");
}

#[test]
fn role_can_load_only_its_own_skills() {
    let project = create_project_with_role(
        "{ prompt: P., skills: [lint, { name: deploy, preload: true }] }",
        "Go.",
    );
    project.write_file(".agents/skills/lint/references/a.md", "The reference.");
    project.write_file("../outside/secret", "Not the skill's.");
    project
        .run_shell("ln -s \"$OUTSIDE/secret\" .agents/skills/lint/link.md")
        .assert_success();
    let script = r#"exec 3>&1 >&2
        flow tools load_skill '{"name": "lint"}'; flow tools load_skill '{"name": "other"}'
        for path in references/a.md ../deploy/SKILL.md "$OUTSIDE/secret" link.md; do
          flow tools read_skill_resource "{\"skill\": \"lint\", \"path\": \"$path\"}"
        done; report >&3"#;
    project
        .set_role_script("r", script)
        .run_flow("run flow.yaml")
        .assert_waiting_at("a");
    let briefing = project.read_last_briefing("a");
    let log = project.run_flow("logs a").stdout;
    assert_contains_all(&briefing, &["- lint: About lint.", "How to deploy."]);
    assert_contains_none(&briefing, &["How to lint.", "About other"]);
    assert_contains_all(
        &log,
        &[
            "How to lint.",
            "references/a.md",
            "The reference.",
            "your role has no skill `other`",
        ],
    );
    assert_eq!(log.matches("leads out of the skill").count(), 3);
    assert_contains_none(&log, &["Not the skill's.", "How to deploy."]);
}

#[test]
fn dollar_reference_loads_skill_and_run_keeps_snapshot() {
    let project = create_project_with_role(
        "{ prompt: P. }",
        "Use $lint, in $HOME, for $5, not \\$other. {{ inputs.request }}",
    );
    project
        .run_flow("run flow.yaml -i 'request=Then $deploy.'")
        .assert_waiting_at("a");
    project.run_shell("rm -r .agents").assert_success();
    project.run_flow("reject -m again").assert_waiting_at("a");
    assert_contains_all(
        &project.read_last_briefing("a"),
        &["How to lint.", "How to deploy.", "Use $lint, in $HOME"],
    );
    assert_contains_none(&project.read_last_briefing("a"), &["How to other."]);
}

#[test]
fn skill_or_agent_file_can_define_role() {
    let agent = "---\nname: fixer\ndescription: Fixes: things\n\
        tools: Read, Edit, mcp__gone__x\nmodel: opus\n---\nYou fix.";
    let cases = [
        (
            "{ skill: lint, prompt: And be brief. }",
            "How to lint.\n\nAnd be brief.",
            false,
        ),
        (".agents/skills/deploy/SKILL.md", "How to deploy.", false),
        (
            "{ skill: .agents/skills/deploy, access: write }",
            "How to deploy.",
            true,
        ),
        (".claude/agents/repair.md", "You fix.", true),
        ("{ skill: fixer, access: read }", "You fix.", false),
        ("{ skill: denied }", "You look.", false),
    ];
    for (role, prompt, has_write_access) in cases {
        let project = create_project_with_role(role, "Go.");
        project.write_file(".claude/agents/repair.md", agent);
        let denied = "---\ntools: [Read, Write]\ndisallowedTools: Write\n\
            skills: deploy, missing\n---\nYou look.";
        project.write_file(".claude/agents/denied.md", denied);
        project.run_flow("run flow.yaml").assert_waiting_at("a");
        let briefing = project.read_last_briefing("a");
        assert!(
            briefing.starts_with(prompt) && briefing.contains("You may change") == has_write_access,
            "{role}: {briefing}"
        );
        assert_eq!(
            briefing.contains("## Skill: deploy"),
            role.contains("denied")
        );
        project.run_flow("approve").assert_done();
        project.run_flow("call lint Go. --yes").assert_done();
        assert!(
            project
                .read_last_briefing("lint")
                .starts_with("How to lint.")
        );
    }
}

#[test]
fn inline_skill_provides_resources() {
    let project = create_project_with_role("{ prompt: P., skills: tone }", "Go.");
    project
        .run_flow("validate flow.yaml")
        .assert_user_error("unknown skill `tone`")
        .assert_stderr_contains("flow.yaml:2");
    let inline_skill = "
skills:
  tone: { description: Our tone., body: Be plain., resources: { words.txt: No jargon. } }";
    project.write_file("flow.yaml", project.read_file("flow.yaml") + inline_skill);
    project.set_role_script(
        "r",
        r#"flow tools read_skill_resource '{"skill": "tone", "path": "./words.txt"}' >&2; report"#,
    );
    project.run_flow("run flow.yaml").assert_waiting_at("a");
    project
        .run_flow("logs a")
        .assert_stdout_contains("No jargon.");
    project
        .run_flow("run flow.yaml --agent manual")
        .assert_waiting_at("a");
    project
        .run_flow("brief")
        .assert_stdout_contains("Be plain.");
}

#[test]
fn reload_requires_approval_after_referenced_skill_changes() {
    let project = create_project_with_role("{ prompt: P. }", "Use $lint.");
    project.run_flow("run flow.yaml").assert_waiting_at("a");
    project.write_file(
        ".agents/skills/lint/SKILL.md",
        build_skill_file("lint", "Another way."),
    );
    project
        .run_flow("resume --reload")
        .assert_waiting_at("a")
        .assert_stderr_contains("waits for confirmation to rerun");
    assert_eq!(project.count_calls("a"), 1);
    project.run_flow("approve").assert_waiting_at("a");
    assert_contains_all(&project.read_last_briefing("a"), &["Another way."]);
}

#[test]
fn watch_reloads_changed_and_shadowing_skills() {
    let project = create_project_with_role(
        "{ prompt: P., skills: [{ name: debugging, preload: true }] }",
        "Go.",
    );
    let _run = project.spawn_flow("run flow.yaml --watch");
    let wait_for_action_kind = |kind: &str| {
        wait_until(kind, || {
            project.run_json("status")["run"]["waiting"][0]["kind"] == kind
        })
    };
    wait_for_action_kind("gate");
    for (round, body) in [(2, "Look first."), (3, "Look twice.")] {
        project.write_file(
            ".claude/skills/debugging/SKILL.md",
            build_skill_file("debugging", body),
        );
        wait_for_action_kind("reloaded");
        project.run_flow("approve a").assert_success();
        wait_for_action_kind("gate");
        assert_eq!(project.count_calls("a"), round);
        assert!(project.read_last_briefing("a").contains(body));
    }
}

#[test]
fn codex_config_provides_skills_and_servers_and_doctor_lists_unused_keys() {
    let project = create_project_with_role("{ prompt: P., tools: { mcp: docs } }", "Go.");
    project.write_file("vendor/extra/SKILL.md", build_skill_file("extra", "More."));
    let config = "model = 'x'\n[mcp_servers.docs]\ncommand = 'cat'\ntimeout = 5\n\
        [[skills.config]]\npath = 'vendor/extra'\n\
        [[skills.config]]\npath = '.agents/skills/deploy'\nenabled = false\n";
    project
        .run_flow("run flow.yaml")
        .assert_user_error("MCP server `docs`");
    project.write_file(".agents/config.toml", config);
    assert_eq!(
        [
            &find_listed_skill(&project, "extra")["origin"],
            &find_listed_skill(&project, "deploy")
        ],
        [&json!("project"), &Value::Null]
    );
    project.run_flow("run flow.yaml").assert_waiting_at("a");
    project
        .run_flow("doctor")
        .assert_stdout_contains("model")
        .assert_stdout_contains("mcp_servers.docs.timeout");
    project.write_file(".agents/config.toml", "\nmodel = ");
    project
        .run_flow("skills list")
        .assert_stdout_contains("lint")
        .assert_stderr_contains("config.toml:2");
}
