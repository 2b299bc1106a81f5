//! [`Repository`], a git repository with a mock agent, in which a sequence runs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant};

use crate::support::{FLOW_BINARY, TestProject};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);

const ROLES: &str = "roles: { writer: { prompt: You write., access: write } }\nsteps:\n";

/// The steps of each workflow, other than `ship`, and the step that `ship` needs.
pub const WORKFLOWS: [(&str, &str, &str); 4] = [
    ("gated", "  build: { role: writer, task: Build. }", "build"),
    (
        "isolated",
        "  build: { role: writer, task: Build., isolate: true }",
        "build",
    ),
    (
        "checked",
        "  build: { role: writer, task: Build., approve: false }
  test: { needs: build, run: 'true', check: true, approve: true }",
        "test",
    ),
    (
        "siblings",
        "  build: { role: writer, task: Build. }
  docs: { role: writer, task: Document. }",
        "build",
    ),
];

/// Appends a unique line to a file, and records that in `writes`. `plan` has the commands that
/// select the file, and sets `action` to one of [`AGENT_ACTIONS`]. If the file `pause` exists, the
/// agent renames it to `paused`, and waits until that is deleted.
const AGENT_SCRIPT: &str = r#"#!/bin/sh
while read -r line; do :; done
read -r number < "$OUTSIDE/counter"
echo $((number + 1)) > "$OUTSIDE/counter"
. "$OUTSIDE/plan"
echo "agent-$number $FLOW_STEP $file" >> "$OUTSIDE/writes"
echo "agent-$number" >> "$file"
remove_line() { grep -vx "$1" "$2" > "$OUTSIDE/rest"; cat "$OUTSIDE/rest" > "$2"; }
commit() { git add "$file" && git commit -qm agent "$file"; }
previous="$OUTSIDE/previous-$FLOW_RUN-$FLOW_STEP"
case $action in
  stage) git add "$file" ;;
  commit) commit ;;
  stage_only) git add "$file"; remove_line "agent-$number" "$file" ;;
  commit_only) commit; remove_line "agent-$number" "$file" ;;
  merge) git switch -qc "side-$number" && { commit; git switch -q - && git merge -q --no-ff --no-edit "side-$number" || git restore --source "side-$number" "$file"; } ;;
  reset) commit && git reset -q --soft HEAD~ ;;
  ignore) echo "$file" >> .gitignore ;;
  revise) read -r line name < "$previous" && [ -e "$name" ] && remove_line "$line" "$name" ;;
esac > /dev/null 2>&1
echo "agent-$number $file" > "$previous"
if [ -e "$OUTSIDE/pause" ]; then
  mv "$OUTSIDE/pause" "$OUTSIDE/paused"
  while [ -e "$OUTSIDE/paused" ]; do sleep 0.01; done
fi
echo "{\"status\": \"COMPLETE\", \"summary\": \"Call $number\"}"
"#;

/// What the agent can do after it has written its line. `revise` removes its previous line from the
/// working file, and those that end in `_only` remove the new one.
pub const AGENT_ACTIONS: [&str; 10] = [
    "none",
    "stage",
    "commit",
    "stage_only",
    "commit_only",
    "merge",
    "reset",
    "ignore",
    "revise",
    "revise",
];

/// Records each marker line in the working files as `./FILE:LINE`, and each agent's line in the index
/// or in `HEAD` as `git FILE:LINE`.
const SHIP_COMMAND: &str = r#"{ grep -rE --exclude-dir=.git --exclude-dir=.flow "^(agent|user)-" .; { git grep --cached ^agent-; git grep ^agent- HEAD; } | sed -E "s/^(HEAD:)?/git /"; } >> "$OUTSIDE/shipped" || true"#;

/// The exit code and the text of both output streams of a command.
pub struct Output {
    /// `None` if the process was killed.
    pub exit_code: Option<i32>,
    pub text: String,
}

/// The permission bits and the marker lines of one working file.
#[derive(Clone)]
pub struct FileState {
    pub mode: u32,
    pub markers: Vec<String>,
}

/// The working files, by name.
pub type WorkingFiles = BTreeMap<String, FileState>;

pub struct Repository {
    project: TestProject,
}

impl Repository {
    /// Creates a repository with one commit, the workflows, and an ignored file of the user's.
    pub fn new() -> Self {
        let project = TestProject::empty();
        project.install_program("writer", AGENT_SCRIPT);
        project.write_user_config("default: command:writer\n");
        for (name, steps, last_step) in WORKFLOWS {
            let ship = format!("  ship: {{ needs: {last_step}, run: '{SHIP_COMMAND}' }}");
            project.write_file(&format!("{name}.yaml"), format!("{ROLES}{steps}\n{ship}\n"));
        }
        for file in ["app.txt", "lib.txt"] {
            project.write_file(file, "1\n2\n3\n4\n5\n6\n7\n8\n");
        }
        project.write_file(".gitignore", ".env\n");
        project.write_file(".env", "user-0\n");
        let repository = Self { project };
        repository.write_control_file("counter", "1\n");
        repository.write_control_file(
            "home/.gitconfig",
            "[user]\nname = t\nemail = t@example.com\n[maintenance]\nauto = false\n",
        );
        let output = repository
            .run_shell("git init -q -b main --template=; git add -A; git commit -qm base");
        assert_eq!(output.exit_code, Some(0), "{}", output.text);
        repository
    }

    pub fn root(&self) -> &Path {
        &self.project.root
    }

    /// Writes a file outside the repository, through which the test controls the mock agent.
    pub fn write_control_file(&self, name: &str, text: &str) {
        fs::write(self.project.outside.join(name), text).unwrap();
    }

    /// Deletes the control file `name`, and returns its text, which is empty if it is missing.
    pub fn take_control_file(&self, name: &str) -> String {
        let path = self.project.outside.join(name);
        let text = fs::read_to_string(&path).unwrap_or_default();
        fs::remove_file(path).ok();
        text
    }

    pub fn run_shell(&self, script: &str) -> Output {
        let output = self
            .project
            .build_command("sh")
            .args(["-ec", script])
            .output()
            .unwrap();
        Output {
            exit_code: output.status.code(),
            text: String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned(),
        }
    }

    /// Starts flow with the space-separated `arguments`.
    pub fn spawn_flow(&self, arguments: &str) -> Child {
        let binary = std::env::var_os("FLOW_BINARY").unwrap_or(FLOW_BINARY.into());
        let create_file = |name| File::create(self.project.outside.join(name)).unwrap();
        self.project
            .build_command(binary)
            .args(arguments.split(' '))
            .stdout(create_file("stdout"))
            .stderr(create_file("stderr"))
            .spawn()
            .unwrap()
    }

    /// Waits until `process` exits or its agent pauses, and returns whether the agent paused.
    pub fn wait_for_pause_or_exit(&self, process: &mut Child) -> bool {
        let started_at = Instant::now();
        while process.try_wait().unwrap().is_none() {
            if self.project.outside.join("paused").exists() {
                return true;
            }
            if started_at.elapsed() > COMMAND_TIMEOUT {
                process.kill().unwrap();
                panic!("flow did not exit within {COMMAND_TIMEOUT:?}");
            }
            std::thread::sleep(Duration::from_millis(3));
        }
        false
    }

    /// Resumes a paused agent, and waits for `process` to exit.
    pub fn wait_for_flow(&self, mut process: Child) -> Output {
        self.take_control_file("pause");
        self.take_control_file("paused");
        self.wait_for_pause_or_exit(&mut process);
        Output {
            exit_code: process.wait().unwrap().code(),
            text: self.take_control_file("stdout") + &self.take_control_file("stderr"),
        }
    }

    /// Adds `line` to the working file `name`, at its start or its end. Creates a missing file.
    pub fn insert_line(&self, name: &str, line: &str, at_start: bool) {
        let path = self.root().join(name);
        let text = fs::read_to_string(&path).unwrap_or_default();
        let mut file = File::create(path).unwrap();
        if at_start {
            write!(file, "{line}\n{text}").unwrap();
        } else {
            writeln!(file, "{text}{line}").unwrap();
        }
    }

    /// Reads the files in the repository's root directory, whether or not git ignores them.
    pub fn read_working_files(&self) -> WorkingFiles {
        let mut files = WorkingFiles::new();
        for entry in fs::read_dir(self.root()).unwrap() {
            let entry = entry.unwrap();
            let Ok(text) = fs::read_to_string(entry.path()) else {
                continue;
            };
            let state = FileState {
                mode: entry.metadata().unwrap().permissions().mode() & 0o777,
                markers: text
                    .lines()
                    .filter(|line| is_marker(line))
                    .map(str::to_owned)
                    .collect(),
            };
            files.insert(entry.file_name().into_string().unwrap(), state);
        }
        files
    }

    /// Returns the marker lines in the git `revision`.
    pub fn list_committed_markers(&self, revision: &str) -> Vec<String> {
        let output = self.run_shell(&format!("git grep -hE '^(agent|user)-' {revision}"));
        output
            .text
            .lines()
            .filter(|line| is_marker(line))
            .map(str::to_owned)
            .collect()
    }
}

/// Returns whether `line` is one of the unique lines that agents and the user write.
fn is_marker(line: &str) -> bool {
    line.starts_with("agent-") || line.starts_with("user-")
}

/// Returns the marker lines in all of `files`.
pub fn list_markers(files: &WorkingFiles) -> Vec<String> {
    files
        .values()
        .flat_map(|file| file.markers.clone())
        .collect()
}
