//! Measures the recall of memory search with the real all-MiniLM-L6-v2 model, which flow downloads.
//! Run it with `tests/embeddings/run`.

#[path = "../support/mod.rs"]
mod support;

use serde_json::Value;
use support::{FLOW_BINARY, TestProject};

/// Memory entries, and questions labelled with the key that answers each. A model generated both.
const DATASET: &str = include_str!("questions.json");

/// Creates a project that has `entries` in its memory and the model in its cache.
fn create_project(entries: &[Value]) -> TestProject {
    let mut project = TestProject::empty();
    project.set_env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
    for name in ["HF_ENDPOINT", "HTTPS_PROXY", "https_proxy", "SSL_CERT_FILE"] {
        if let Ok(value) = std::env::var(name) {
            project.set_env(name, &value);
        }
    }
    project.write_user_config("embeddings: all-MiniLM-L6-v2");
    for entry in entries {
        let key = entry["key"].as_str().unwrap();
        let value = entry["value"].as_str().unwrap();
        project
            .run_flow_with_args(&["memory", "store", "--", key, value])
            .assert_success();
    }
    // The first search downloads the model, which can exceed the timeout of `run_flow`.
    let output = project
        .build_command(FLOW_BINARY)
        .args(["memory", "search", "start", "--mode=semantic"])
        .output()
        .unwrap();
    assert!(output.status.success());
    project
}

/// Returns the index of the answer to `question` in the search results of `mode`, if it is there.
fn find_answer_rank(project: &TestProject, question: &Value, mode: &str) -> Option<usize> {
    let query = question["question"].as_str().unwrap();
    let output = project
        .run_flow_with_args(&["memory", "search", "--json", "--mode", mode, "--", query])
        .assert_success();
    let results: Value = serde_json::from_str(&output.stdout).unwrap();
    results["entries"]
        .as_array()
        .unwrap()
        .iter()
        .position(|entry| entry["key"] == question["answer"])
}

fn has_kind(question: &Value, kind: &str) -> bool {
    kind == "all" || question["kind"] == kind
}

#[test]
fn semantic_and_hybrid_search_have_higher_recall_than_keyword_search() {
    let dataset: Value = serde_json::from_str(DATASET).unwrap();
    let project = create_project(dataset["entries"].as_array().unwrap());
    let questions = dataset["questions"].as_array().unwrap();
    let ranks_by_mode = ["keyword", "semantic", "hybrid"].map(|mode| {
        questions
            .iter()
            .map(|question| find_answer_rank(&project, question, mode))
            .collect::<Vec<_>>()
    });
    // Counts the questions of `kind` whose answer is among the first `top_k` results.
    let count_hits = |ranks: &[Option<usize>], kind: &str, top_k: usize| {
        questions
            .iter()
            .zip(ranks)
            .filter(|(question, rank)| {
                has_kind(question, kind) && rank.is_some_and(|rank| rank < top_k)
            })
            .count()
    };

    println!("| questions | keyword | semantic | hybrid |\n|---|---|---|---|");
    for kind in ["words", "paraphrase", "identifier", "chinese", "all"] {
        let question_count = questions
            .iter()
            .filter(|question| has_kind(question, kind))
            .count();
        let cells = ranks_by_mode.each_ref().map(|ranks| {
            format!(
                "{} / {}",
                count_hits(ranks, kind, 1),
                count_hits(ranks, kind, 5)
            )
        });
        println!("| {kind} ({question_count}) | {} |", cells.join(" | "));
    }
    let [keyword, semantic, hybrid] = &ranks_by_mode;
    assert!(count_hits(semantic, "paraphrase", 5) >= count_hits(keyword, "paraphrase", 5) + 8);
    assert!(count_hits(hybrid, "all", 5) > count_hits(keyword, "all", 5));
}
