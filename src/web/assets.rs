//! Serves the files of `assets/`, which are embedded in the binary.

use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use include_dir::{Dir, include_dir};

use super::error::ApiError;

static ASSETS: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/web/assets");

const CONTENT_TYPES: [(&str, &str); 4] = [
    (".html", "text/html; charset=utf-8"),
    (".js", "text/javascript; charset=utf-8"),
    (".css", "text/css; charset=utf-8"),
    (".svg", "image/svg+xml"),
];

/// Handles every request that matches no API route.
pub(super) async fn serve_asset(method: Method, uri: Uri) -> Response {
    if method.is_safe()
        && let Some((content_type, content)) = find_asset(uri.path())
    {
        return ([(CONTENT_TYPE, content_type)], content).into_response();
    }
    let message = format!("no route matches {method} {}", uri.path());
    ApiError::new(StatusCode::NOT_FOUND, message).into_response()
}

/// Returns the content type and the content for `url_path`.
fn find_asset(url_path: &str) -> Option<(&'static str, &'static [u8])> {
    let file_name = match url_path.split('/').nth(1) {
        Some("assets") => url_path.strip_prefix("/assets/")?,
        Some("api") => return None,
        // This is a single-page application: main.js routes every other path.
        _ => "index.html",
    };
    let (_, content_type) = CONTENT_TYPES
        .iter()
        .find(|(extension, _)| file_name.ends_with(extension))?;
    Some((content_type, ASSETS.get_file(file_name)?.contents()))
}
