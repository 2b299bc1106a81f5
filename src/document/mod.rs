//! Parses user-written YAML into typed values, and reports every error with its source span.

mod diagnostic;
mod front_matter;
pub(crate) mod json;
pub(crate) mod json_text;
mod node;
mod one_or_many;
mod schema;
mod schema_check;
mod source;
mod yaml;

pub use diagnostic::{Diagnostic, Diagnostics};
pub use source::{Source, SourceSpan};

#[doc(hidden)]
pub use front_matter::split_front_matter;
#[doc(hidden)]
pub use source::{ReadError, read_text};

pub(crate) use front_matter::{UNCLOSED_FRONT_MATTER_HELP, UNCLOSED_FRONT_MATTER_MESSAGE};
pub(crate) use node::Node;
pub(crate) use one_or_many::{OneOrMany, as_slice};
pub(crate) use schema::{allow_extension_keys, generate_schema};
pub(crate) use yaml::to_yaml;

use std::ops::Range;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The typed content of a YAML document, with its syntax tree.
pub(crate) struct Document<T> {
    /// The content, without the parts that were reported as invalid.
    pub value: T,
    /// The syntax tree, which has the source range of each part of `value`.
    pub root: Node,
}

/// Parses the YAML in `range` of `source` as a `T`, adding errors to `diagnostics`.
///
/// The valid part of the document is returned even if there are errors, so that later validation
/// can report its errors in the same pass. Returns `None` if no `T` can be built.
pub(crate) fn parse_typed<T: DeserializeOwned + JsonSchema>(
    source: &Arc<Source>,
    range: Range<usize>,
    diagnostics: &mut Diagnostics,
) -> Option<Document<T>> {
    let (document, _) = parse_with_extra_key(source, range, "", diagnostics)?;
    Some(document)
}

/// Like [`parse_typed`], but also accepts the top-level key `extra_key`, unless that is empty.
///
/// The value of `extra_key` is returned separately, and is null if the key is absent.
pub(crate) fn parse_with_extra_key<T: DeserializeOwned + JsonSchema>(
    source: &Arc<Source>,
    range: Range<usize>,
    extra_key: &str,
    diagnostics: &mut Diagnostics,
) -> Option<(Document<T>, Value)> {
    let root = yaml::parse_yaml(source, range, diagnostics)?;
    let mut schema = schemars::schema_for!(T).to_value();
    if !extra_key.is_empty() {
        schema["properties"][extra_key] = true.into();
    }
    let mut json = schema_check::check_against_schema(&schema, &root, source, diagnostics)?;
    let extra_value = json
        .as_object_mut()
        .and_then(|map| map.shift_remove(extra_key))
        .unwrap_or_default();
    match serde_json::from_value(json) {
        Ok(value) => Some((Document { value, root }, extra_value)),
        Err(error) => {
            diagnostics.add(source.span(root.range.clone()), error.to_string(), "");
            None
        }
    }
}

/// Parses the YAML in `range` of `source` without a schema, adding errors to `diagnostics`.
pub(crate) fn parse_untyped(
    source: &Arc<Source>,
    range: Range<usize>,
    diagnostics: &mut Diagnostics,
) -> Option<Document<Value>> {
    let root = yaml::parse_yaml(source, range, diagnostics)?;
    let value = root.to_json()?;
    Some(Document { value, root })
}

/// Parses all of `source` as a `T`, and fails if there is any diagnostic.
pub(crate) fn parse_strict<T: DeserializeOwned + JsonSchema>(
    source: &Arc<Source>,
) -> Result<Document<T>, Diagnostics> {
    let mut diagnostics = Diagnostics::default();
    let document = parse_typed(source, 0..source.text.len(), &mut diagnostics);
    diagnostics.into_result(document)
}
