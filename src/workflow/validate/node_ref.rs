//! [`NodeRef`], which locates a typed value in its source file.

use std::sync::Arc;

use crate::digest::Digest;
use crate::document::{Node, OneOrMany, Source, SourceSpan, as_slice};

/// A YAML node with its source file. Validation passes it alongside the node's typed value.
///
/// Navigating to a key or an index that does not exist returns the same node, so that every
/// diagnostic has a span.
#[derive(Clone, Copy)]
pub(super) struct NodeRef<'a> {
    pub source: &'a Arc<Source>,
    pub(crate) node: &'a Node,
}

impl<'a> NodeRef<'a> {
    /// Returns the value of `key`.
    pub(crate) fn get(self, key: &str) -> Self {
        Self {
            node: self.node.get(key),
            ..self
        }
    }

    /// Returns the list item at `index`.
    pub(crate) fn item(self, index: usize) -> Self {
        Self {
            node: self.node.item(index),
            ..self
        }
    }

    /// Returns the span of the value.
    pub(crate) fn span(self) -> SourceSpan {
        self.source.span(self.node.range.clone())
    }

    /// Returns the span of `key` itself.
    pub(crate) fn key_span(self, key: &str) -> SourceSpan {
        self.source.span(self.node.key_range(key))
    }

    /// See [`Node::keys`].
    pub(crate) fn keys(self) -> impl Iterator<Item = &'a str> {
        self.node.keys()
    }

    /// See [`Node::text`].
    pub(crate) fn text(self) -> Option<&'a str> {
        self.node.text()
    }

    /// See [`Node::digest`].
    pub(crate) fn digest(self, excluded_keys: &[&str]) -> Digest {
        self.node.digest(excluded_keys)
    }

    /// Returns whether the schema check reported an error here. The typed value may then lack keys
    /// that the user wrote, so their absence must not be reported.
    pub(crate) fn has_error(self) -> bool {
        self.node.has_error()
    }

    /// Pairs each of `values`, the typed content of `key`, with its node.
    pub(crate) fn iter_values<T>(
        self,
        key: &'a str,
        values: &'a Option<OneOrMany<T>>,
    ) -> impl Iterator<Item = (&'a T, Self)> {
        as_slice(values)
            .iter()
            .enumerate()
            .map(move |(index, value)| (value, self.get(key).item(index)))
    }
}
