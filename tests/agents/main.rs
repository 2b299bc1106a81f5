//! Tests of every kind of agent against a mock model server.
//!
//! `cargo test` runs the tests that need no external program, with the conformance cases for
//! OpenAI's and Anthropic's APIs. `tests/agents/run` installs the pinned coding agents and runs the
//! ignored tests, which include the conformance cases for the other providers.

mod acp;
mod agent_fixture;
mod claude;
mod client_output;
mod client_settings;
mod conformance;
mod credentials;
mod http;
mod http_fixture;
mod http_providers;
mod http_recovery;
mod provider_errors;
mod sandbox;
mod sandbox_denials;
mod sandbox_paths;
#[path = "../support/mod.rs"]
mod support;

use agent_fixture::AgentFixture;

/// Defines one module for each kind of agent, with a test for each case in `conformance`.
macro_rules! conformance {
    ($($(#[$attribute:meta])? $module:ident: $agent:expr,)*) => {$(
        mod $module {
            use super::*;
            cases!([$($attribute)?] $agent;
                submit_report_stores_typed_data_and_records_usage
                report_is_extracted_from_surrounding_text
                invalid_report_triggers_repair_with_errors
                third_invalid_report_fails_step
                empty_reply_fails_step
                revision_receives_feedback_and_reads_previous_version
                read_only_role_cannot_write_without_sandbox
                file_changes_are_recorded_and_failing_test_overrides_report
                role_receives_only_declared_tools
                skill_role_uses_memory_resources_and_scripts
                long_briefing_is_sent_complete_and_uninterpreted
                secrets_are_masked_and_other_agents_keys_are_withheld
                invalid_api_key_fails_without_retry_or_fallback
                rate_limit_and_server_error_are_retried
                exhausted_quota_uses_fallback_or_waits_for_resume
                unresponsive_server_triggers_timeouts
                cancel_terminates_all_processes
                cancel_after_sigkill_terminates_all_processes
                shell_command_has_empty_stdin_and_leaves_no_child
                budget_is_enforced_across_resumes
                steering_interrupts_command_and_continues_conversation
            );

            #[test]
            #[ignore = "needs a Linux sandbox: run tests/agents/run"]
            fn sandbox_restricts_writes_and_blocks_decisions() {
                conformance::sandbox_restricts_writes_and_blocks_decisions($agent);
            }

            #[test]
            #[ignore = "needs a Linux sandbox: run tests/agents/run"]
            fn commands_read_only_own_login() {
                credentials::assert_commands_read_only_own_login($agent);
            }
        }
    )*};
}

/// Defines a test with the optional `$attribute` for each listed case.
macro_rules! cases {
    ([$($attribute:meta)?] $agent:expr;) => {};
    ([$($attribute:meta)?] $agent:expr; $case:ident $($rest:ident)*) => {
        #[test]
        $(#[$attribute])?
        fn $case() {
            conformance::$case($agent);
        }
        cases!([$($attribute)?] $agent; $($rest)*);
    };
}

conformance! {
    #[ignore = "needs the pinned program: run tests/agents/run"] claude_code: AgentFixture::Claude,
    #[ignore = "needs the pinned program: run tests/agents/run"] codex: AgentFixture::Codex,
    #[ignore = "needs the pinned program: run tests/agents/run"] gemini: AgentFixture::Gemini,
    #[ignore = "needs the pinned program: run tests/agents/run"] opencode: AgentFixture::Opencode,
    #[ignore = "needs the pinned program: run tests/agents/run"] opencode2: AgentFixture::Opencode2,
    http_openai: AgentFixture::Http("openai", true),
    http_responses: AgentFixture::Http("openai/gpt-5.6", true),
    http_anthropic: AgentFixture::Http("anthropic", true),
    #[ignore = "slow: run tests/agents/run"] http_gemini: AgentFixture::Http("gemini", true),
    #[ignore = "slow: run tests/agents/run"] http_deepseek: AgentFixture::Http("deepseek", true),
    #[ignore = "slow: run tests/agents/run"] http_openrouter: AgentFixture::Http("openrouter", true),
    #[ignore = "slow: run tests/agents/run"] http_groq: AgentFixture::Http("groq", true),
    #[ignore = "slow: run tests/agents/run"] http_xai: AgentFixture::Http("xai", true),
    #[ignore = "slow: run tests/agents/run"] http_ollama_unstreamed: AgentFixture::Http("ollama", false),
    command: AgentFixture::Command,
}

/// The generic `acp` agent shares its session code with `opencode2`, so it runs only the cases that
/// depend on its permissions, its environment or its usage.
mod any_acp {
    use super::*;

    cases!([ignore = "needs the pinned program: run tests/agents/run"] AgentFixture::Acp;
        submit_report_stores_typed_data_and_records_usage
        read_only_role_cannot_write_without_sandbox
        role_receives_only_declared_tools
        secrets_are_masked_and_other_agents_keys_are_withheld
        sandbox_restricts_writes_and_blocks_decisions
    );

    #[test]
    #[ignore = "needs the pinned program: run tests/agents/run"]
    fn commands_read_only_own_login() {
        credentials::assert_commands_read_only_own_login(AgentFixture::Acp);
    }
}
