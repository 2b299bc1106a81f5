//! What a run does on each provider's own error responses.

use crate::agent_fixture::AgentFixture;
use crate::support::{Failure, MockModelServer, Reply, TestProject};

const PROVIDERS: [&str; 9] = [
    "anthropic",
    "openai",
    "azure",
    "gemini",
    "openrouter",
    "groq",
    "deepseek",
    "xai",
    "ollama",
];

/// Creates a project whose `http` agent gets `failure` from `provider` once, and then reports.
fn set_up_project(provider: &'static str, failure: Failure) -> (TestProject, MockModelServer) {
    let agent = match provider {
        "azure" => AgentFixture::Http("openai", true),
        _ => AgentFixture::Http(provider, true),
    };
    let replies = [vec![Reply::Failure(failure)], agent.submit_default_report()];
    let mock = MockModelServer::with_replies(replies.concat());
    let project = TestProject::with_steps("\n  spec: { role: reader, task: Specify. }");
    let project = agent.configure_project(project, &mock, "");
    mock.set_provider(provider);
    (project, mock)
}

#[test]
fn rate_limit_and_overload_are_retried() {
    // Each case waits for a second, so they run concurrently.
    std::thread::scope(|scope| {
        for provider in PROVIDERS {
            for failure in [Failure::RateLimit, Failure::Overloaded] {
                scope.spawn(move || {
                    let (project, mock) = set_up_project(provider, failure);
                    project
                        .run_flow("run flow.yaml --yes")
                        .assert_done()
                        .assert_stderr_contains("trying again in");
                    assert_eq!(mock.requests().len(), 2, "{provider}: {failure:?}");
                });
            }
        }
    });
}

#[test]
fn exhausted_quota_parks_step() {
    for provider in PROVIDERS {
        let (project, mock) = set_up_project(provider, Failure::Quota);
        project
            .run_flow("run flow.yaml --yes")
            .assert_waiting_at("spec")
            .assert_stderr_contains("waits for an available agent");
        assert_eq!(mock.requests().len(), 1, "{provider}");
    }
}

#[test]
fn invalid_key_and_oversized_briefing_fail_step_with_cause() {
    for provider in PROVIDERS {
        for (failure, expected) in [
            (Failure::Authentication, "authentication failed for primary"),
            (Failure::ContextTooLong, "do not fit in the context window"),
        ] {
            let (project, mock) = set_up_project(provider, failure);
            project
                .run_flow("run flow.yaml --yes")
                .assert_failed_with(expected);
            assert_eq!(mock.requests().len(), 1, "{provider}: {failure:?}");
        }
    }
}
