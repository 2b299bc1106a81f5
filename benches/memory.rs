//! Compares memory with plain SQLite, measures how search scales with the number of entries, and
//! compares listing skills with `cat`.
//!
//! Run: `cargo bench --bench memory`

mod support;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use flow::memory::{Author, Embedder, Memory};
use flow::paths::Layout;
use flow::tools::memory::MemoryToolContext;
use flow::tools::{self, Toolbox};
use futures::FutureExt;
use futures::future::BoxFuture;
use rusqlite::Connection;
use serde_json::{Value, json};
use support::{
    ROUNDS, build_command, build_flow_command, measure_medians_ms, time_command, time_operation,
};

const INSERT_SQL: &str = "INSERT INTO memory
    VALUES (NULL, 'default', ?1, ?2, 'bench', 'semantic', '[]', 0.5, 0, NULL, NULL, 0, NULL, 0)";
const SELECT_SQL: &str =
    "SELECT value FROM memory WHERE key = ?1 AND namespace = 'default' ORDER BY id DESC LIMIT 1";
const LARGE_ENTRY_COUNT: usize = 100_000;

/// Derives vectors of MiniLM's length from a hash, so that only the scan is timed, not a model.
#[derive(Debug)]
struct HashEmbedder;

impl Embedder for HashEmbedder {
    fn model_id(&self) -> String {
        "hashing".to_owned()
    }

    fn embed(&self, texts: Vec<String>) -> BoxFuture<'_, flow::Result<Vec<Vec<f32>>>> {
        let embed_text = |text: &String| {
            let bytes = blake3::hash(text.as_bytes()).as_bytes().repeat(12);
            bytes.into_iter().map(f32::from).collect()
        };
        std::future::ready(Ok(texts.iter().map(embed_text).collect())).boxed()
    }
}

/// A project with generated entries, accessible through flow's tools and directly through SQLite.
struct MemoryFixture {
    toolbox: Toolbox,
    connection: Connection,
    directory: tempfile::TempDir,
}

impl MemoryFixture {
    fn with_entries(entry_count: usize) -> Self {
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let layout = Layout::new(directory.path().to_owned());
        let memory = Memory::new(&layout, Some(Arc::new(HashEmbedder)));
        let context = MemoryToolContext {
            memory,
            author: Author::default(),
            sender: None,
        };
        let toolbox = Toolbox(tools::memory::create_tools(context).into());
        flow::test_support::create_store(&layout).unwrap();
        let connection = Connection::open(layout.database_file()).unwrap();
        let fixture = Self {
            toolbox,
            connection,
            directory,
        };
        fixture
            .connection
            .execute_batch("PRAGMA synchronous = FULL; BEGIN")
            .unwrap();
        for index in 0..entry_count {
            fixture.insert_row([format!("key-{index}"), generate_value(index)]);
        }
        fixture.connection.execute_batch("COMMIT").unwrap();
        fixture
    }

    fn insert_row(&self, key_and_value: [String; 2]) {
        let mut statement = self.connection.prepare_cached(INSERT_SQL).unwrap();
        assert_eq!(statement.execute(key_and_value).unwrap(), 1);
    }

    fn select_row(&self, key: String) {
        let mut statement = self.connection.prepare_cached(SELECT_SQL).unwrap();
        statement
            .query_row([key], |row| row.get::<_, String>(0))
            .unwrap();
    }

    /// Does all that the MCP server does for a tool call, except the transport. The result must not
    /// be empty.
    fn call_tool(&self, name: &str, arguments: Value) {
        let result = self
            .toolbox
            .run_tool(name, arguments)
            .now_or_never()
            .unwrap();
        let text = result.as_ref().unwrap();
        assert!(
            !text.contains("\"found\":false") && !text.contains("\"entries\":[]"),
            "{text}"
        );
        std::hint::black_box(tools::to_mcp_response(result));
    }
}

/// Returns a JSON value with twenty words. A few words are common across seeds, and most are rare.
fn generate_value(seed: usize) -> String {
    let bytes = *blake3::hash(&seed.to_le_bytes()).as_bytes();
    let to_word =
        |pair: &[u8]| format!("w{}", u32::from(pair[0]).pow(2) * u32::from(pair[1]) / 2000);
    let words: Vec<String> = bytes.windows(2).take(20).map(to_word).collect();
    json!({ "note": words.join(" ") }).to_string()
}

/// Returns the mean time of `operation` over `inputs`, excluding the time to generate them.
fn time_per_input<T>(inputs: impl Iterator<Item = T>, mut operation: impl FnMut(T)) -> Duration {
    let inputs: Vec<T> = inputs.collect();
    let input_count = inputs.len() as u32;
    let total = time_operation(|| {
        for input in inputs {
            operation(input);
        }
    });
    total / input_count
}

/// Prints the medians of `run_round`, which returns `[baseline, flow]`, after a warm-up round.
fn print_comparison(name: &str, mut run_round: impl FnMut(usize) -> [Duration; 2]) {
    run_round(ROUNDS);
    let [baseline_ms, flow_ms] = measure_medians_ms(ROUNDS, run_round);
    println!(
        "| {name} | {baseline_ms:.4} ms | {flow_ms:.4} ms | {:.2}× |",
        flow_ms / baseline_ms
    );
}

fn compare_get(fixture: &MemoryFixture) {
    print_comparison("get, against the SQL statement", |round| {
        // The two sides read different keys, so that neither warms the cache for the other.
        let generate_keys = |offset: usize| {
            (0..2000).map(move |index| {
                format!(
                    "key-{}",
                    (index * 7919 + round * 2 + offset) % LARGE_ENTRY_COUNT
                )
            })
        };
        let calls = generate_keys(LARGE_ENTRY_COUNT / 2)
            .map(|key| json!({ "action": "retrieve", "key": key }));
        [
            time_per_input(generate_keys(0), |key| fixture.select_row(key)),
            time_per_input(calls, |arguments| {
                fixture.call_tool("memory_usage", arguments)
            }),
        ]
    });
}

fn compare_store(fixture: &MemoryFixture) {
    print_comparison("store, against the SQL statement", |round| {
        let generate_entries = |prefix: &'static str| {
            (0..200).map(move |index| [format!("{prefix}-{round}-{index}"), generate_value(index)])
        };
        let calls =
            generate_entries("flow").map(|[key, value]| json!({ "key": key, "value": value }));
        [
            time_per_input(generate_entries("sql"), |entry| fixture.insert_row(entry)),
            time_per_input(calls, |arguments| {
                fixture.call_tool("memory_store", arguments)
            }),
        ]
    });
}

fn compare_search(small: &MemoryFixture, large: &MemoryFixture) {
    for (name, query, mode) in [
        ("search for rare words", "w1500 w1700", "keyword"),
        ("search for common words", "w0 w1 w2", "keyword"),
        ("semantic search", "w0 w1500", "semantic"),
        ("hybrid search", "w0 w1500", "hybrid"),
    ] {
        let time_search = |fixture: &MemoryFixture| {
            time_per_input(0..3, |_| {
                fixture.call_tool("memory_search", json!({ "query": query, "mode": mode }));
            })
        };
        print_comparison(&format!("{name}, against 10,000 entries"), |_| {
            [time_search(small), time_search(large)]
        });
    }
}

fn compare_skill_listing(directory: &Path) {
    let mut paths = Vec::new();
    for index in 0..2000 {
        let value = generate_value(index);
        let description = value.replace(['"', ':', '{', '}'], "");
        let body = format!("{value}\n\n").repeat(50);
        let content = format!(
            "---\nname: skill-{index}\ndescription: {description}\ntags: [a, b]\n\
             metadata:\n  version: '1'\n---\n{body}"
        );
        let skill_directory = format!("project/.agents/skills/skill-{index}");
        fs::create_dir_all(directory.join(&skill_directory)).unwrap();
        let path = format!("{skill_directory}/SKILL.md");
        fs::write(directory.join(&path), content).unwrap();
        paths.push(path);
    }
    let paths: Vec<&str> = paths.iter().map(String::as_str).collect();
    print_comparison("`flow skills list` of 2,000, against `cat`", |_| {
        [
            time_with_piped_stdout(build_command("cat", directory, &paths)),
            time_with_piped_stdout(build_flow_command(directory, &["skills", "list"])),
        ]
    });
}

/// Times `command` with stdout on a pipe. With /dev/null, `cat` would not even read its input.
fn time_with_piped_stdout(mut command: Command) -> Duration {
    let (mut reader, writer) = std::io::pipe().unwrap();
    std::thread::spawn(move || std::io::copy(&mut reader, &mut std::io::sink()));
    time_command(command.stdout(writer))
}

fn main() {
    let small = MemoryFixture::with_entries(10_000);
    let large = MemoryFixture::with_entries(LARGE_ENTRY_COUNT);
    println!("| | baseline | flow | ratio |\n|---|---|---|---|");
    compare_get(&large);
    compare_store(&large);
    compare_search(&small, &large);
    compare_skill_listing(large.directory.path());
}
