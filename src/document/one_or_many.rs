//! [`OneOrMany`], the type of a key that accepts a single value or a list.

use schemars::JsonSchema;
use serde::Deserialize;

/// A single value, or a list of values.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub(crate) enum OneOrMany<T> {
    /// A list of values.
    Many(Vec<T>),
    /// A single value.
    One(T),
}

impl<T> OneOrMany<T> {
    /// Returns the values as a slice.
    pub(crate) fn as_slice(&self) -> &[T] {
        match self {
            Self::Many(values) => values,
            Self::One(value) => std::slice::from_ref(value),
        }
    }
}

/// Returns the `values` of an optional key as a slice, which is empty if the key is absent.
pub(crate) fn as_slice<T>(values: &Option<OneOrMany<T>>) -> &[T] {
    values.as_ref().map_or(&[], OneOrMany::as_slice)
}
