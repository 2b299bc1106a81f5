//! `flow memory search`.

use serde_json::{Value, json};

use crate::memory::{create_project_with_entries, query_keys};
use crate::support::assert_contains_none;

#[test]
fn keyword_search_treats_query_as_literal_text() {
    let project = create_project_with_entries(&[
        ("quote", r#"the name a"b breaks it"#),
        ("not", "do NOT retry"),
        ("plus", "written in C++17"),
        ("letter", "written in c, see #123"),
        ("sharp", "a C# port"),
        ("version", "1.10"),
        ("chinese", "用户登录时数据库连接会超时"),
        ("stem", "Retrying the café's connections"),
    ]);
    let cases = [
        (r#"a"b"#, "quote"),
        ("NOT", "not"),
        ("c++", "plus"),
        ("c#", "sharp"),
        ("1.10", "version"),
        ("c", "letter"),
        ("123", "letter"),
        ("登录", "chinese"),
        ("库", "chinese"),
        ("为什么连接超时？", "chinese"),
        ("录登", ""),
        ("connection", "stem"),
        ("CAFE", "stem"),
        ("words:port* OR (", ""),
    ];
    for (query, expected) in cases {
        assert_eq!(
            query_keys(&project, &format!("search {}", shell_words::quote(query))),
            expected,
            "{query}"
        );
    }
    assert_eq!(query_keys(&project, "search do not retry"), "not stem");
    assert_eq!(
        query_keys(&project, "search do not retry --min-relevance 0.9"),
        "not"
    );
    project
        .run_flow("memory search '\"*'")
        .assert_user_error("no letter or digit");
}

#[test]
fn semantic_search_without_model_explains_setup() {
    let project = create_project_with_entries(&[("k", "words")]);
    for mode in ["semantic", "hybrid"] {
        project
            .run_flow(&format!("memory search words --mode {mode}"))
            .assert_user_error("embeddings: all-MiniLM-L6-v2");
    }
    project.write_user_config("embeddings: ./nowhere");
    let expected_error = if cfg!(feature = "embeddings") {
        "nowhere/config.json"
    } else {
        "--features embeddings"
    };
    project
        .run_flow("memory search words --mode semantic")
        .assert_user_error(expected_error);
}

#[test]
fn embeddings_server_receives_api_key_and_each_text_once() {
    let server = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let mut project = create_project_with_entries(&[("pet", "a cat"), ("car", "a van")]);
    let url = format!("http://{}", server.server_addr());
    project.write_user_config(&format!(
        "embeddings: {{ model: openai/small, base_url: '{url}', api_key_env: VECTOR_KEY }}"
    ));
    project.set_env("VECTOR_KEY", "dummy-vector-key");
    let (sender, texts) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for mut request in server.incoming_requests() {
            assert!(
                request
                    .headers()
                    .iter()
                    .any(|header| header.value == "Bearer dummy-vector-key")
            );
            let body: Value = serde_json::from_reader(request.as_reader()).unwrap();
            let inputs = body["input"]
                .as_array()
                .cloned()
                .unwrap_or_else(|| vec![body["input"].clone()]);
            let embed = |(index, text): (usize, &Value)| {
                sender.send(text.to_string()).unwrap();
                let is_animal = ["cat", "kitten"]
                    .iter()
                    .any(|word| text.to_string().contains(word));
                let embedding = if is_animal { [3.0, 1.0] } else { [1.0, 3.0] };
                json!({ "index": index, "object": "embedding", "embedding": embedding })
            };
            let data: Vec<Value> = inputs.iter().enumerate().map(embed).collect();
            let usage = json!({ "prompt_tokens": 1, "total_tokens": 1 });
            let reply = json!({ "object": "list", "model": "small", "data": data, "usage": usage });
            let content_type =
                tiny_http::Header::from_bytes("content-type", "application/json").unwrap();
            request
                .respond(
                    tiny_http::Response::from_string(reply.to_string()).with_header(content_type),
                )
                .unwrap();
        }
    });
    for line in [
        "store pw hunter2",
        "delete pw",
        "store car 'a replaced secret'",
        "store car 'a van'",
    ] {
        project.run_flow(&format!("memory {line}")).assert_success();
    }
    assert_eq!(query_keys(&project, "search kitten"), "");
    assert_eq!(
        query_keys(&project, "search kitten --mode semantic"),
        "pet car"
    );
    assert_eq!(
        query_keys(
            &project,
            "search kitten --mode semantic --min-relevance 0.7"
        ),
        "pet"
    );
    let hybrid = project.run_json("memory search van --mode hybrid");
    let [van, cat] = [0, 1].map(|index| hybrid["entries"][index]["relevance"].as_f64().unwrap());
    assert!(van > 0.95 && cat == 0.45, "{hybrid}");
    let texts: String = texts.try_iter().collect();
    assert_eq!(texts.matches("a cat").count(), 1);
    assert_contains_none(&texts, &["hunter2", "secret"]);
    project
        .run_flow("memory store k dummy-vector-key")
        .assert_success();
    project
        .run_flow("memory get k")
        .assert_stdout_contains("***");
}
