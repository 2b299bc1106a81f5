//! A minimal Language Server Protocol client.

use std::io::BufReader;
use std::process::{Child, ChildStdout, Command, Stdio};

use lsp_server::{Message, Notification, Request, Response};
use serde_json::{Value, json};

/// A client with one open document. The server is killed on drop.
pub struct LspClient {
    server: Child,
    reader: BufReader<ChildStdout>,
    uri: String,
    version: u32,
}

impl LspClient {
    /// Spawns `command` as the server and initializes it. `file` is the path of the document.
    pub fn start(command: &mut Command, file: &std::path::Path) -> Self {
        let mut server = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let uri = format!("file://{}", file.display()).replace(' ', "%20");
        let mut client = Self {
            reader: BufReader::new(server.stdout.take().unwrap()),
            server,
            uri,
            version: 0,
        };
        client.send_request(
            "initialize",
            json!({ "capabilities": {}, "processId": null, "rootUri": null }),
        );
        client.send_message(Notification::new("initialized".to_owned(), json!({})).into());
        client
    }

    fn send_message(&mut self, message: Message) {
        message.write(self.server.stdin.as_mut().unwrap()).unwrap();
    }

    /// Returns the next message that matches `predicate`. Requests from the server get an empty
    /// response.
    fn receive_message(&mut self, predicate: impl Fn(&Message) -> bool) -> Value {
        loop {
            match Message::read(&mut self.reader)
                .unwrap()
                .expect("the server closed the connection")
            {
                Message::Request(request) => self
                    .send_message(Response::new_ok(request.id, json!([{}, {}, {}, {}, {}])).into()),
                message if predicate(&message) => return json!(message),
                _ => {}
            }
        }
    }

    fn send_request(&mut self, method: &str, params: Value) -> Value {
        self.send_message(Request::new(1.into(), method.to_owned(), params).into());
        self.receive_message(|message| matches!(message, Message::Response(_)))["result"].clone()
    }

    /// Replaces the text of the document, and returns the resulting diagnostics.
    pub fn replace_text(&mut self, text: &str) -> Value {
        self.version += 1;
        let notification = if self.version == 1 {
            let document =
                json!({ "uri": self.uri, "version": 1, "languageId": "yaml", "text": text });
            Notification::new(
                "textDocument/didOpen".to_owned(),
                json!({ "textDocument": document }),
            )
        } else {
            let document = json!({ "uri": self.uri, "version": self.version });
            Notification::new(
                "textDocument/didChange".to_owned(),
                json!({ "textDocument": document, "contentChanges": [{ "text": text }] }),
            )
        };
        self.send_message(notification.into());
        let is_diagnostics = |message: &Message| match message {
            Message::Notification(notification) => notification.method.ends_with("Diagnostics"),
            _ => false,
        };
        self.receive_message(is_diagnostics)["params"]["diagnostics"].clone()
    }

    /// Opens `text` as a new document in the same directory, and returns its diagnostics.
    ///
    /// A server may publish a document's diagnostics twice and without a version, so those of an
    /// earlier text can only be told apart by their URI.
    pub fn check_new_document(&mut self, text: &str) -> Value {
        self.version += 1;
        let uri = format!("{}.{}.yaml", self.uri, self.version);
        let document = json!({ "uri": uri, "version": 1, "languageId": "yaml", "text": text });
        let params = json!({ "textDocument": document });
        self.send_message(Notification::new("textDocument/didOpen".to_owned(), params).into());
        let is_for_document = |message: &Message| match message {
            Message::Notification(notification) => notification.params["uri"] == uri,
            _ => false,
        };
        self.receive_message(is_for_document)["params"]["diagnostics"].clone()
    }

    /// Sets the document to `text` with CRLF line endings, and sends the request `method` for the
    /// position that `‸` marks in `text`.
    pub fn request_at_cursor(&mut self, method: &str, text: &str) -> Value {
        let before_cursor = text.split('‸').next().unwrap();
        let column = before_cursor
            .rsplit('\n')
            .next()
            .unwrap()
            .encode_utf16()
            .count();
        let position = json!({ "line": before_cursor.matches('\n').count(), "character": column });
        self.replace_text(&text.replace('‸', "").replace('\n', "\r\n"));
        self.send_request(
            &format!("textDocument/{method}"),
            json!({ "textDocument": { "uri": self.uri }, "position": position }),
        )
    }
}

impl Drop for LspClient {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}
