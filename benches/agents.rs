//! Measures flow's overhead on one agent call, compared with running the agent's program directly
//! against the same mock server.
//!
//! Run: `FLOW_TEST_AGENTS=$(tests/agents/run --install) cargo bench --bench agents [-- FILTER...]`

#[path = "../tests/agents/agent_fixture.rs"]
#[allow(dead_code)]
mod agent_fixture;
#[path = "../tests/support/mod.rs"]
mod support;
#[path = "support/mod.rs"]
mod timing;

use std::process::Stdio;
use std::time::Duration;

use agent_fixture::AgentFixture;
use support::{FLOW_BINARY, MockModelServer, Reply, TestProject};
use timing::{ROUNDS, is_case_selected, measure_medians_ms, time_command};

/// The name, the agent and the equivalent direct command line of each case. `MOCK` stands for the
/// mock server's URL.
const CASES: [(&str, AgentFixture, &str); 5] = [
    (
        "Claude Code",
        AgentFixture::Claude,
        "claude -p --output-format=stream-json --verbose Specify.",
    ),
    (
        "Codex",
        AgentFixture::Codex,
        "codex exec --json --skip-git-repo-check --model=mock Specify.",
    ),
    (
        "Gemini CLI",
        AgentFixture::Gemini,
        "gemini --skip-trust --model=gemini-2.5-flash -p Specify.",
    ),
    ("opencode", AgentFixture::Opencode, "opencode run Specify."),
    (
        "`http`, against curl",
        AgentFixture::Http("openai", true),
        "/usr/bin/curl -s --noproxy * -d {} MOCK/v1/chat/completions",
    ),
];

/// Returns the median times of `direct_command` and of a one-step run with `agent`, in milliseconds.
fn measure_agent(agent: AgentFixture, direct_command: &str, response_delay: Duration) -> [f64; 2] {
    let mock = MockModelServer::start(move |_| {
        std::thread::sleep(response_delay);
        Reply::text(r#"{"status": "COMPLETE", "summary": "Done."}"#)
    });
    let project =
        TestProject::with_steps("\n  spec: { role: reader, task: Specify., approve: false }");
    let project = agent.configure_project(project, &mock, "sandbox: required");
    let time_program = |program: &str, arguments: &str| {
        let mut command = project.build_command(program);
        command.args(arguments.replace("MOCK", &mock.url()).split(' '));
        time_command(command.stdout(Stdio::null()).stderr(Stdio::null()))
    };
    let (program, arguments) = direct_command.split_once(' ').unwrap();
    let run_round = |_| {
        [
            time_program(program, arguments),
            time_program(FLOW_BINARY, "run flow.yaml"),
        ]
    };
    // A warm-up round fills each program's caches.
    run_round(0);
    measure_medians_ms(ROUNDS, run_round)
}

fn main() {
    println!("| agent | mock latency | direct | through flow | ratio |\n|---|---|---|---|---|");
    for (name, agent, direct_command) in CASES {
        if !is_case_selected(name) {
            continue;
        }
        for delay_seconds in [0, 1] {
            let [direct_ms, flow_ms] =
                measure_agent(agent, direct_command, Duration::from_secs(delay_seconds));
            let ratio = flow_ms / direct_ms;
            println!(
                "| {name} | {delay_seconds} s | {direct_ms:.0} ms | {flow_ms:.0} ms | {ratio:.2}× |"
            );
        }
    }
}
