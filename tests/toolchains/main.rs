//! Installs, builds and tests a small project in the sandbox with each toolchain.
//!
//! `tests/toolchains/run` installs the toolchains and runs these tests.

#[path = "../support/mod.rs"]
mod support;

use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use support::{MockModelServer, Reply, SandboxBackend, TestProject, assert_contains_all};

/// The variables that tell package managers how to reach their registries.
const REGISTRY_VARIABLES: &str = "npm_config_registry npm_config_cafile NODE_EXTRA_CA_CERTS \
    PIP_INDEX_URL PIP_CERT UV_DEFAULT_INDEX CARGO_HTTP_CAINFO SSL_CERT_FILE SSL_CERT_DIR \
    HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy";

/// The programs that the toolchains' launcher scripts run.
const SYSTEM_PROGRAMS: &str = "basename dirname expr readlink realpath uname which";

/// The credentials that package managers look for, and must work without.
const HIDDEN_FILES: [&str; 4] = [
    ".netrc",
    ".pypirc",
    ".git-credentials",
    ".cargo/credentials.toml",
];

const CHECK_STEP: &str = "\n  check: { run: [bash, -e, script], sandbox: true }";

const JAVASCRIPT_FILES: [(&str, &str); 2] = [
    (
        "package.json",
        r#"{ "name": "app", "version": "1.0.0", "dependencies": { "is-number": "7.0.0" },
             "scripts": { "build": "cp test.js built.js", "test": "node built.js" } }"#,
    ),
    (
        "test.js",
        "console.log('result:', require('is-number')(5) && 6 * 7)",
    ),
];

const PYTHON_FILES: [(&str, &str); 2] = [
    (
        "pyproject.toml",
        "[project]\nname = 'app'\nversion = '1.0'\ndescription = ''\nrequires-python = '>=3.8'\n\
         dependencies = ['six==1.16.0']\n\
         [build-system]\nrequires = ['flit_core==3.9.0']\nbuild-backend = 'flit_core.buildapi'",
    ),
    (
        "app.py",
        "import six, tempfile, unittest\nclass Test(unittest.TestCase):\n    def test(self):\n        \
         tempfile.TemporaryFile().close()\n        six.print_('result:', 6 * 7)",
    ),
];

fn get_toolchains_directory() -> PathBuf {
    std::env::var_os("FLOW_TEST_TOOLCHAINS")
        .expect("FLOW_TEST_TOOLCHAINS has the toolchains: use tests/toolchains/run")
        .into()
}

/// Returns the path of the program `name`, which `tests/toolchains/run` or the system installed.
fn find_program(name: &str) -> PathBuf {
    let installed_path = get_toolchains_directory().join("bin").join(name);
    if installed_path.exists() {
        return installed_path;
    }
    let path = flow::process::find_program(name, Path::new(""))
        .unwrap_or_else(|| panic!("{name} is not on the PATH"));
    // A version manager's shim does not work with the scratch home.
    let arguments = match name {
        "python3" => ["-c", "import sys; print(sys.executable)"],
        "node" => ["-p", "process.execPath"],
        _ => return path,
    };
    let output = Command::new(path).args(arguments).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// Returns a project with `steps`, `files` and the file `script`, and with `programs` on its PATH.
fn create_project(
    steps: &str,
    programs: &str,
    files: &[(&str, &str)],
    script: &str,
) -> TestProject {
    let mut project = TestProject::with_steps(steps);
    for name in programs.split(' ').chain(SYSTEM_PROGRAMS.split(' ')) {
        let link = project.outside.join("bin").join(name);
        if !link.exists() {
            symlink(find_program(name), link).unwrap();
        }
    }
    for name in REGISTRY_VARIABLES.split(' ') {
        if let Ok(value) = std::env::var(name) {
            project.set_env(name, &value);
        }
    }
    if let Some(Ok(config)) = std::env::var_os("FLOW_TEST_CARGO_CONFIG").map(std::fs::read) {
        project.write_file("../outside/home/.cargo/config.toml", config);
    }
    for path in HIDDEN_FILES {
        project.write_file(&format!("../outside/home/{path}"), "# dummy\n");
    }
    // The JVM takes the home directory from the user database, and not from HOME.
    let home = project.outside.join("home");
    let java_options = format!("-Duser.home={} -XX:TieredStopAtLevel=1", home.display());
    project.set_env("JAVA_TOOL_OPTIONS", &java_options);
    for (path, content) in files {
        project.write_file(path, content);
    }
    project.write_file("script", script);
    project.write_file(".gitignore", "node_modules\n.venv\ntarget\n");
    project
}

/// Asserts that `script` prints `result: 42` and fills `cache_path` in an empty home directory: as a
/// writer's command, and as a check under each sandbox mechanism.
fn assert_toolchain_works(programs: &str, files: &[(&str, &str)], script: &str, cache_path: &str) {
    let assert_cache_is_used = |project: &TestProject| {
        let cache = project.outside.join("home").join(cache_path);
        let is_used = cache
            .read_dir()
            .is_ok_and(|mut entries| entries.next().is_some());
        assert!(is_used, "{} is empty", cache.display());
    };

    let mock = MockModelServer::with_replies(vec![
        Reply::tool("run_command", json!({ "command": "bash -e script" })),
        Reply::tool(
            "submit_report",
            json!({ "status": "COMPLETE", "summary": "Done." }),
        ),
    ]);
    let steps = "\n  build: { role: writer, task: Build., approve: false }";
    let project = create_project(steps, programs, files, script);
    project.write_user_config(&format!(
        "default: mock\nsandbox: required\n\
         agents: {{ mock: {{ kind: http, model: openai/mock, base_url: '{}' }} }}",
        mock.url()
    ));
    project.run_flow("run flow.yaml").assert_done();
    let last_request = mock.last_request_text();
    assert_contains_all(&last_request, &["Exit code 0.", "result: 42"]);
    assert_cache_is_used(&project);

    for backend in [
        SandboxBackend::UnprivilegedLandlock,
        SandboxBackend::LandlockWithoutMounts,
        SandboxBackend::Bubblewrap,
    ] {
        let project = create_project(CHECK_STEP, programs, files, script);
        project.write_file(".flow/config.yaml", backend.config_line());
        backend.run_flow(&project, "run flow.yaml").assert_done();
        project
            .run_flow("logs check")
            .assert_stdout_contains("result: 42");
        assert_cache_is_used(&project);
    }
}

#[test]
#[ignore = "needs the toolchains: run tests/toolchains/run"]
fn npm_installs_builds_and_tests() {
    let script = "npm install --no-audit --no-fund --no-update-notifier; npm run build; npm test";
    assert_toolchain_works("node npm", &JAVASCRIPT_FILES, script, ".npm/_cacache");
}

#[test]
#[ignore = "needs the toolchains: run tests/toolchains/run"]
fn pnpm_installs_builds_and_tests() {
    let script = "pnpm install --config.update-notifier=false; pnpm run build; pnpm test";
    assert_toolchain_works(
        "node pnpm",
        &JAVASCRIPT_FILES,
        script,
        ".local/share/pnpm/store",
    );
}

#[test]
#[ignore = "needs the toolchains: run tests/toolchains/run"]
fn pip_installs_builds_and_tests() {
    let script = r#"python3 -m venv .venv; .venv/bin/python -m pip install --disable-pip-version-check .
                  .venv/bin/python -m unittest app; mkdir -p "$(.venv/bin/python -m pip cache dir)/new""#;
    assert_toolchain_works("python3", &PYTHON_FILES, script, ".cache/pip");
}

#[test]
#[ignore = "needs the toolchains: run tests/toolchains/run"]
fn uv_installs_builds_tests_and_runs_tools() {
    let script = r#"uv sync; uv build; uv run python -m unittest app
                    uvx pyflakes@3.2.0 app.py; mkdir "$(uv python dir)/new""#;
    assert_toolchain_works("python3 uv uvx", &PYTHON_FILES, script, ".cache/uv");
}

#[test]
#[ignore = "needs the toolchains: run tests/toolchains/run"]
fn cargo_installs_builds_and_tests() {
    let files = [
        (
            "Cargo.toml",
            "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\nitoa = '=1.0.11'",
        ),
        (
            "src/lib.rs",
            r#"#[test] fn test() { println!("result: {}", itoa::Buffer::new().format(6 * 7)); }"#,
        ),
    ];
    let script = "cargo build; cargo test --lib -- --nocapture";
    assert_toolchain_works("cc", &files, script, ".cargo/registry");
}

#[test]
#[ignore = "needs the toolchains: run tests/toolchains/run"]
fn go_installs_builds_and_tests() {
    let files = [
        (
            "go.mod",
            "module app\ngo 1.19\nrequire example.test/answer v1.0.0\n",
        ),
        (
            "app_test.go",
            "package app\nimport (\"example.test/answer\"; \"testing\")\n\
             func TestAnswer(t *testing.T) { t.TempDir(); t.Log(\"result:\", answer.Value) }\n",
        ),
        (
            "../outside/proxy/example.test/answer/@v/v1.0.0.mod",
            "module example.test/answer\n",
        ),
        (
            "../outside/proxy/example.test/answer/@v/v1.0.0.info",
            r#"{"Version": "v1.0.0"}"#,
        ),
    ];
    // A module proxy in a directory makes Go fill its module cache, as a download does.
    let script = r#"cp -r "$OUTSIDE/proxy" "$TMPDIR"
python3 -c 'import sys, zipfile
with zipfile.ZipFile(sys.argv[1], "w") as archive:
    archive.writestr("example.test/answer@v1.0.0/answer.go", "package answer\nconst Value = 6 * 7\n")
' "$TMPDIR/proxy/example.test/answer/@v/v1.0.0.zip"
export GOPROXY=file://$TMPDIR/proxy GOSUMDB=off GOFLAGS=-modcacherw CGO_ENABLED=0
go mod download example.test/answer; go build ./...; go test -v -vet=off ./..."#;
    assert_toolchain_works("go python3", &files, script, "go/pkg/mod");
}

#[test]
#[ignore = "needs the toolchains: run tests/toolchains/run"]
fn maven_installs_builds_and_tests() {
    let repository = get_toolchains_directory().join("maven-repository");
    let pom = "<project><modelVersion>4.0.0</modelVersion>
           <groupId>test</groupId><artifactId>app</artifactId><version>1</version>
           <properties>
             <maven.compiler.source>11</maven.compiler.source><maven.compiler.target>11</maven.compiler.target>
           </properties>
           <dependencies><dependency>
             <groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version>
           </dependency></dependencies>
         </project>";
    // A mirror in a directory makes Maven fill its local repository, as a download does.
    let settings = format!(
        "<settings><mirrors><mirror><id>debian</id><mirrorOf>*</mirrorOf><url>file://{}</url></mirror></mirrors></settings>",
        repository.display()
    );
    let files = [
        ("pom.xml", pom),
        ("../outside/home/.m2/settings.xml", &settings),
        (
            "src/test/java/AppTest.java",
            r#"public class AppTest {
                 @org.junit.Test public void test() throws Exception {
                   java.nio.file.Files.createTempFile("app", null);
                   System.out.println("result: " + 6 * 7);
                 }
               }"#,
        ),
    ];
    let script = "mvn --batch-mode --quiet --offline -Daether.offline.protocols=file test";
    assert_toolchain_works("java mvn", &files, script, ".m2/repository");
}

#[test]
#[ignore = "needs the toolchains: run tests/toolchains/run"]
fn git_status_works_after_change_of_large_file() {
    for backend in SandboxBackend::ALL {
        let script = "echo changed > data.bin; git status --short; git diff --stat";
        let project = create_project(CHECK_STEP, "git-lfs", &[("data.bin", "content")], script);
        project
            .run_shell("git init -q; git lfs install --local; git lfs track '*.bin'")
            .assert_success();
        project.commit_all();
        project.write_file(".flow/config.yaml", backend.config_line());
        backend.run_flow(&project, "run flow.yaml").assert_done();
        project
            .run_flow("logs check")
            .assert_stdout_contains(" M data.bin");
    }
}

#[test]
#[ignore = "needs the toolchains: run tests/toolchains/run"]
fn denial_is_recognized_in_wording_of_each_toolchain() {
    let java_source = r#"class App { public static void main(String[] arguments) throws Exception {
        java.nio.file.Files.createDirectories(java.nio.file.Path.of(System.getenv("HOME"), ".tool")); } }"#;
    let files = [
        ("App.java", java_source),
        ("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'"),
        ("src/lib.rs", ""),
    ];
    for script in [
        "java App.java",
        "node -e 'fs.mkdirSync(os.homedir() + \"/.tool\", { recursive: true })'",
        "python3 -c 'import os; os.makedirs(os.path.expanduser(\"~/.tool\"), exist_ok=True)'",
        "uv venv --quiet ~/.tool/venv",
        "cargo check --target-dir ~/.tool/target",
        "GOCACHE=~/.tool/cache go list std > /dev/null",
    ] {
        let project = create_project(CHECK_STEP, "java node python3 uv go", &files, script);
        project
            .run_flow("run flow.yaml")
            .assert_waiting_at("check")
            .assert_stderr_contains("writable: [~/.tool/]");
        project.write_file(".flow/config.yaml", "writable: [~/.tool/]");
        project.run_flow("resume").assert_done();
    }
}

#[test]
#[ignore = "needs the toolchains: run tests/toolchains/run"]
fn socket_is_reachable_once_writable() {
    let script = "node -e 'net.connect(os.homedir() + \"/database\", () => process.exit(0))'";
    let project = create_project(CHECK_STEP, "node", &[], script);
    let _listener = UnixListener::bind(project.outside.join("home/database")).unwrap();
    let run = project.run_flow("run flow.yaml");
    // Landlock restricts sockets from ABI version 9.
    if project.get_run_state() != "done" {
        run.assert_waiting_at("check")
            .assert_stderr_contains("connect to")
            .assert_stderr_contains("writable: [~/database]");
        project.write_file(".flow/config.yaml", "writable: [~/database]");
        project.run_flow("resume").assert_done();
    }
}
