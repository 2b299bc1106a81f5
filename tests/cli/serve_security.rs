//! Authentication, origin checks and output sanitization in `flow serve`.

use serde_json::json;

use crate::support::{
    TestProject, WebServer, assert_contains_all, assert_contains_none, wait_until,
};

const GATED_STEP: &str = "\n  spec: { role: reader, task: S. }";

#[test]
fn requests_require_token_and_local_host_and_origin() {
    let project = TestProject::with_steps(GATED_STEP);
    let server = WebServer::start(&project);
    assert!(server.address.starts_with("http://127.0.0.1:"));
    let get_status_code =
        |request: reqwest::blocking::RequestBuilder| request.send().unwrap().status().as_u16();
    for path in [
        "/",
        "/assets/main.js",
        "/api/status",
        "/api/openapi.json",
        "/runs/1",
        "/nothing",
        "/?token=",
        "/?token=0",
    ] {
        assert_eq!(
            get_status_code(server.build_anonymous_request("GET", path)),
            401,
            "{path}"
        );
        assert_eq!(
            get_status_code(
                server
                    .build_anonymous_request("GET", path)
                    .bearer_auth(&server.token[1..])
            ),
            401,
            "{path}"
        );
    }
    let get_status_with_header = |name, value: &str| {
        get_status_code(
            server
                .build_anonymous_request("GET", "/api/status")
                .bearer_auth(&server.token)
                .header(name, value),
        )
    };
    assert_eq!(
        [
            get_status_with_header("host", "localhost:9"),
            get_status_with_header("origin", &server.address)
        ],
        [200, 200]
    );
    for host in [
        "elsewhere.example",
        "127.0.0.1.elsewhere.example",
        "elsewhere.example@127.0.0.1",
        "192.0.2.1",
    ] {
        assert_eq!(get_status_with_header("host", host), 403, "{host}");
    }
    for origin in ["http://elsewhere.example", "http://127.0.0.1:9", "null"] {
        assert_eq!(get_status_with_header("origin", origin), 403, "{origin}");
    }
}

#[test]
fn cookie_allows_reads_but_not_decisions() {
    let project = TestProject::with_steps(GATED_STEP);
    project.run_flow("run flow.yaml").assert_exit_code(3);
    let server = WebServer::start(&project);
    let page = server
        .build_anonymous_request("GET", &format!("/?token={}", server.token))
        .send()
        .unwrap();
    let get_header = |name| page.headers()[name].to_str().unwrap();
    assert_contains_all(
        get_header("content-security-policy"),
        &[
            "default-src 'none'",
            "img-src 'self'",
            "frame-ancestors 'none'",
        ],
    );
    assert_contains_all(get_header("set-cookie"), &["HttpOnly"]);
    assert_contains_none(get_header("set-cookie"), &[&server.token]);
    let build_cookie_request = |method, path| {
        server.build_anonymous_request(method, path).header(
            "cookie",
            get_header("set-cookie").split(';').next().unwrap(),
        )
    };
    assert_eq!(
        build_cookie_request("GET", "/api/status")
            .send()
            .unwrap()
            .status(),
        200
    );
    assert_eq!(
        build_cookie_request("POST", "/api/runs/1/decisions")
            .json(&json!({ "verb": "cancel" }))
            .send()
            .unwrap()
            .status(),
        401
    );
    assert_eq!(project.get_run_state(), "waiting");
}

#[test]
fn step_never_receives_token_and_cannot_decide_with_it() {
    let project = TestProject::with_steps(
        r#"
  spec: { role: reader, task: S. }
  probe:
    run: |
      env > "$OUTSIDE/environment"
      cat /proc/$PPID/{cmdline,environ} >> "$OUTSIDE/environment" || true
      until [ -e "$OUTSIDE/request" ]; do sleep 0.02; done
      exec 3<> "/dev/tcp/127.0.0.1/$(cat "$OUTSIDE/port")"
      cat "$OUTSIDE/request" >&3; cat <&3 > "$OUTSIDE/reply"
      flow serve --port 0 2>> "$OUTSIDE/reply" || true"#,
    );
    let server = WebServer::start(&project);
    server
        .post("/api/runs", &json!({ "workflow": "flow.yaml" }))
        .unwrap();
    wait_until("the step has saved its environment", || {
        project.outside.join("environment").exists()
    });
    project
        .run_shell(&format!(
            "! grep -r -D skip -e {} . \"$OUTSIDE\" /proc/{}/{{cmdline,environ}}",
            server.token,
            server.id()
        ))
        .assert_success();

    let body = json!({ "verb": "cancel" }).to_string();
    let head = format!(
        "POST /api/runs/1/decisions HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\
         authorization: Bearer {}",
        server.token
    );
    project.write_file(
        "../outside/port",
        server.address.rsplit(':').next().unwrap(),
    );
    project.write_file(
        "../outside/draft",
        format!(
            "{head}\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        ),
    );
    project
        .run_shell("mv \"$OUTSIDE/draft\" \"$OUTSIDE/request\"")
        .assert_success();
    server.wait_for_pending_action("spec");
    let reply = project.read_file("../outside/reply");
    assert_eq!(
        reply.matches("descends from a step").count(),
        if cfg!(target_os = "linux") { 2 } else { 1 },
        "{reply}"
    );
    assert_eq!(project.get_run_state(), "waiting");
}

#[test]
fn markdown_rendering_escapes_html_scripts_and_images() {
    let body = "# Title <b>bold</b>\n\n<script>alert(1)</script>\n\n\
        ![pixel](https://elsewhere.example/p.png) ![local](/api/status)\n\n\
        [run](javascript:alert(1)) [data](data:text/html,x) \
        [web](https://elsewhere.example/\"onclick=\"x) <img src=x onerror=alert(1)>\n\n\
        ```\"><script>\ncode\n```\n\n| a |\n|--:|\n| \u{202e}b |\n\n- one\n  two\n";
    let project = TestProject::with_steps(GATED_STEP);
    project.write_file(
        "../outside/report",
        json!({ "status": "COMPLETE", "summary": "S.", "body": body }).to_string(),
    );
    project
        .set_role_script("reader", "cat \"$OUTSIDE/report\"")
        .run_flow("run flow.yaml")
        .assert_exit_code(3);
    let html = WebServer::start(&project).get("/api/artifacts/SPEC")["html"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_contains_none(
        &html,
        &[
            "<script",
            "<img",
            "<b>",
            "href=\"javascript",
            "href=\"data",
            "href=\"/",
            "\"onclick",
            "style=",
            "\u{202e}",
        ],
    );
    assert_contains_all(
        &html,
        &[
            "&lt;script&gt;alert(1)",
            "Image: pixel</a>",
            "run (javascript:alert(1))",
            r#"<li><span data-first="17" data-last="18">"#,
        ],
    );
}

#[test]
fn path_traversal_is_rejected() {
    let project = TestProject::with_steps(GATED_STEP);
    project.run_flow("run flow.yaml").assert_exit_code(3);
    project.write_file(
        "../outside/private_v1.patch",
        "diff --git a/private b/private\n",
    );
    let server = WebServer::start(&project);
    let traversal = "..%2F..%2F..%2F..%2Foutside%2Fprivate_v1";
    let paths = [
        format!("/api/artifacts/{traversal}"),
        format!("/api/artifacts/{traversal}/diff"),
        format!("/api/artifacts/SPEC_v1/diff?from={traversal}"),
        format!("/api/runs/1/log?step={traversal}"),
        format!("/assets/{traversal}.patch"),
        "/assets/..%2Fmod.rs".to_owned(),
    ];
    for path in paths {
        let response = server
            .build_anonymous_request("GET", &path)
            .bearer_auth(&server.token)
            .send()
            .unwrap();
        assert!(
            response.status().is_client_error(),
            "{path}: {}",
            response.text().unwrap()
        );
    }
}
