//! Measures the input cost of a long `http` step against the cost of the same requests without a
//! cache, as the mock servers bill them. The result is a count, so any build profile gives the same.
//!
//! Run: `cargo test --bench input_cost [-- FILTER...]`

#[path = "../tests/agents/http_fixture.rs"]
#[allow(dead_code)]
mod http_fixture;
#[path = "../tests/support/mod.rs"]
mod support;
#[path = "support/mod.rs"]
mod timing;

use http_fixture::{LONG_TASK_REQUEST_COUNT, MODELS, start_long_task};
use timing::is_case_selected;

/// The size of the file that each request reads. The last prompt then has about 100,000 tokens.
const FILE_BYTES: usize = 6000;

/// Prints the row for `model`, whose definition also has `agent_keys`.
fn measure_model(model: &str, agent_keys: &str) {
    let (project, mock) = start_long_task(model, agent_keys, LONG_TASK_REQUEST_COUNT, FILE_BYTES);
    project.run_flow("run flow.yaml").assert_done();
    assert_eq!(mock.requests().len(), LONG_TASK_REQUEST_COUNT);
    let bill = mock.get_bill();
    let prompt_tokens = bill.prompt_tokens();
    println!(
        "| {model}{agent_keys} | {prompt_tokens} | {:.1}% | {:.0} | {:.3}× |",
        100.0 * bill.cache_read_tokens as f64 / prompt_tokens as f64,
        bill.input_cost,
        bill.input_cost / prompt_tokens as f64
    );
}

fn main() {
    println!(
        "| model | input tokens | read from the cache | cost | ratio |\n|---|---|---|---|---|"
    );
    // A local or compatible server has no published cache price.
    let hosted_models = MODELS
        .into_iter()
        .filter(|model| !matches!(*model, "ollama/qwen3" | "openai/compatible"));
    let compacted_case = (MODELS[1], ", context_window: 50000");
    for (model, agent_keys) in hosted_models
        .map(|model| (model, ""))
        .chain([compacted_case])
    {
        if is_case_selected(model) {
            measure_model(model, agent_keys);
        }
    }
}
