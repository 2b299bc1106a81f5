//! The language server's message loop, and its handlers for requests and notifications.

use std::collections::{BTreeSet, HashMap};

use flow::completion::OpenDocuments;
use flow::{Error, Result};
use lsp_server::{Connection, ErrorCode, Message, Notification, Request, Response};
use lsp_types::notification::{
    DidChangeTextDocument, DidCloseTextDocument, DidOpenTextDocument, DidSaveTextDocument,
    Notification as _, PublishDiagnostics,
};
use lsp_types::request::{Completion, GotoDefinition, HoverRequest, Request as _};
use lsp_types::{
    CompletionItem, CompletionOptions, CompletionParams, CompletionResponse,
    DidChangeTextDocumentParams, DidCloseTextDocumentParams, DidOpenTextDocumentParams,
    DidSaveTextDocumentParams, GotoDefinitionParams, GotoDefinitionResponse, Hover, HoverContents,
    HoverParams, MarkupContent, MarkupKind, OneOf, PublishDiagnosticsParams, ServerCapabilities,
    TextDocumentPositionParams, TextDocumentSyncKind, TextDocumentSyncOptions, Uri,
};
use serde_json::{from_value, json};

use super::convert::{position_to_offset, span_to_location, to_lsp_diagnostic, uri_to_path};

/// Serves the client on stdin and stdout until it shuts the server down or disconnects.
pub fn run_server() -> Result<()> {
    let (connection, io_threads) = Connection::stdio();
    connection
        .initialize(json!(build_capabilities()))
        .map_err(connection_error)?;
    let server = LanguageServer {
        connection,
        documents: OpenDocuments::default(),
        uris_by_path: HashMap::new(),
        dirty_paths: BTreeSet::new(),
    };
    // This drops the connection, which the I/O threads wait for.
    server.run_message_loop()?;
    io_threads.join().map_err(connection_error)
}

fn build_capabilities() -> ServerCapabilities {
    let sync_options = TextDocumentSyncOptions {
        open_close: Some(true),
        change: Some(TextDocumentSyncKind::FULL),
        save: Some(true.into()),
        ..Default::default()
    };
    ServerCapabilities {
        text_document_sync: Some(sync_options.into()),
        completion_provider: Some(CompletionOptions {
            trigger_characters: Some(vec![".".to_owned()]),
            ..Default::default()
        }),
        hover_provider: Some(true.into()),
        definition_provider: Some(OneOf::Left(true)),
        ..Default::default()
    }
}

fn connection_error(error: impl std::fmt::Display) -> Error {
    Error::Internal(format!("the connection to the LSP client failed: {error}"))
}

struct LanguageServer {
    connection: Connection,
    documents: OpenDocuments,
    /// The URI of each document exactly as the client encodes it.
    uris_by_path: HashMap<String, Uri>,
    /// The documents whose published diagnostics are out of date.
    dirty_paths: BTreeSet<String>,
}

impl LanguageServer {
    fn run_message_loop(mut self) -> Result<()> {
        while let Ok(message) = self.connection.receiver.recv() {
            match message {
                Message::Request(request) => {
                    let is_shutdown = self.connection.handle_shutdown(&request);
                    if is_shutdown.map_err(connection_error)? {
                        break;
                    }
                    // Validation also updates the cached plans that requests are answered from.
                    self.publish_diagnostics()?;
                    let response = self.handle_request(request);
                    self.send_message(response)?;
                }
                Message::Notification(notification) => {
                    if let Err(error) = self.handle_notification(notification) {
                        tracing::warn!(%error, "ignoring an LSP notification with invalid params");
                    }
                }
                Message::Response(_) => {}
            }
            // Validate only when the queue is empty, so that a burst of edits is validated once.
            if self.connection.receiver.is_empty() {
                self.publish_diagnostics()?;
            }
        }
        Ok(())
    }

    fn send_message(&self, message: impl Into<Message>) -> Result<()> {
        self.connection
            .sender
            .send(message.into())
            .map_err(connection_error)
    }

    fn handle_notification(&mut self, notification: Notification) -> serde_json::Result<()> {
        let Notification { method, params } = notification;
        match method.as_str() {
            DidOpenTextDocument::METHOD => {
                let document = from_value::<DidOpenTextDocumentParams>(params)?.text_document;
                self.update_document(document.uri, &document.text);
            }
            DidChangeTextDocument::METHOD => {
                let params: DidChangeTextDocumentParams = from_value(params)?;
                // With full synchronization, each change contains the entire text.
                if let Some(change) = params.content_changes.last() {
                    self.update_document(params.text_document.uri, &change.text);
                }
            }
            DidSaveTextDocument::METHOD => {
                let params: DidSaveTextDocumentParams = from_value(params)?;
                if uri_to_path(&params.text_document.uri).is_some() {
                    // Any open document may load the saved one.
                    let open_paths = self.documents.sources().map(|source| source.name.clone());
                    self.dirty_paths.extend(open_paths);
                }
            }
            DidCloseTextDocument::METHOD => {
                let params: DidCloseTextDocumentParams = from_value(params)?;
                if let Some(path) = uri_to_path(&params.text_document.uri) {
                    self.documents.close_document(&path);
                    // A closed document has no diagnostics, so publishing clears them.
                    self.dirty_paths.insert(path);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn update_document(&mut self, uri: Uri, text: &str) {
        let Some(path) = uri_to_path(&uri) else {
            return;
        };
        self.documents.set_text(&path, text);
        self.uris_by_path.insert(path.clone(), uri);
        self.dirty_paths.insert(path);
    }

    /// Validates each dirty document and sends its diagnostics to the client.
    fn publish_diagnostics(&mut self) -> Result<()> {
        for path in std::mem::take(&mut self.dirty_paths) {
            let Some(uri) = self.uris_by_path.get(&path) else {
                continue;
            };
            let diagnostics = self
                .documents
                .validate_document(&path)
                .iter()
                .map(|diagnostic| to_lsp_diagnostic(diagnostic, &path))
                .collect();
            let params = PublishDiagnosticsParams::new(uri.clone(), diagnostics, None);
            let method = PublishDiagnostics::METHOD.to_owned();
            self.send_message(Notification::new(method, params))?;
        }
        Ok(())
    }

    fn handle_request(&mut self, request: Request) -> Response {
        match request.method.as_str() {
            Completion::METHOD => self.call_handler::<Completion>(request, Self::list_completions),
            HoverRequest::METHOD => self.call_handler::<HoverRequest>(request, Self::get_hover),
            GotoDefinition::METHOD => {
                self.call_handler::<GotoDefinition>(request, Self::find_definition)
            }
            method => {
                let message = format!("unsupported method `{method}`");
                Response::new_err(request.id, ErrorCode::MethodNotFound as i32, message)
            }
        }
    }

    /// Deserializes the parameters of `request`, and responds with the result of `handler`.
    fn call_handler<R: lsp_types::request::Request>(
        &mut self,
        request: Request,
        handler: fn(&mut Self, R::Params) -> R::Result,
    ) -> Response {
        match from_value(request.params) {
            Ok(params) => Response::new_ok(request.id, handler(self, params)),
            Err(error) => {
                let message = format!("invalid params for `{}`: {error}", R::METHOD);
                Response::new_err(request.id, ErrorCode::InvalidParams as i32, message)
            }
        }
    }

    /// Returns the path and the byte offset of `cursor`, or `None` if its document is not open.
    fn resolve_cursor(&self, cursor: &TextDocumentPositionParams) -> Option<(String, usize)> {
        let path = uri_to_path(&cursor.text_document.uri)?;
        let offset = position_to_offset(&self.documents.source(&path)?.text, cursor.position);
        Some((path, offset))
    }

    fn list_completions(&mut self, params: CompletionParams) -> Option<CompletionResponse> {
        let symbols = match self.resolve_cursor(&params.text_document_position) {
            Some((path, offset)) => self.documents.list_completions(&path, offset),
            None => Vec::new(),
        };
        let items = symbols
            .into_iter()
            .map(|symbol| CompletionItem::new_simple(symbol.name, symbol.description))
            .collect();
        Some(CompletionResponse::Array(items))
    }

    fn get_hover(&mut self, params: HoverParams) -> Option<Hover> {
        let (path, offset) = self.resolve_cursor(&params.text_document_position_params)?;
        let symbol = self.documents.find_symbol(&path, offset)?;
        if symbol.description.is_empty() {
            return None;
        }
        Some(Hover {
            contents: HoverContents::Markup(MarkupContent {
                kind: MarkupKind::PlainText,
                value: symbol.description,
            }),
            range: None,
        })
    }

    fn find_definition(&mut self, params: GotoDefinitionParams) -> Option<GotoDefinitionResponse> {
        let (path, offset) = self.resolve_cursor(&params.text_document_position_params)?;
        let span = self.documents.find_symbol(&path, offset)?.span?;
        span_to_location(&span).map(GotoDefinitionResponse::Scalar)
    }
}
