//! Types and validation of user-supplied values: workflow inputs and answers to `ask` steps.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::document::SourceSpan;
use crate::document::json::{JsonError, Precision, check_depth, parse_json};
use crate::error::Error;
use crate::{template, text};

/// The maximum length of a rejected value in an error message, in characters.
const MAX_DISPLAYED_LENGTH: usize = 60;

/// The type of a value.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
// Doc comments on the variants would turn the schema's `enum` into a `oneOf`.
#[allow(missing_docs)]
pub enum ValueType {
    #[default]
    String,
    Number,
    Integer,
    Boolean,
    Array,
    Object,
}

/// The set of valid values for an input or an answer.
// The serialized form is hashed into the fingerprint of an `ask` step.
#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "Wanted")]
pub struct ValueConstraint {
    /// The required type.
    pub r#type: ValueType,
    /// The valid strings. If the list is empty, any value of the required type is valid.
    pub choices: Vec<String>,
}

/// A validated input of a workflow.
#[derive(Debug, Clone)]
pub struct Input {
    /// The location of the definition.
    pub span: SourceSpan,
    /// The valid values.
    pub constraint: ValueConstraint,
    /// The text with which the user is prompted for a value.
    pub description: Option<String>,
    /// The default value. An input without one is required.
    pub default: Option<Value>,
    /// Whether the definition has a `type`, which is otherwise inferred.
    pub(crate) is_type_declared: bool,
}

impl Input {
    /// Returns what the numbers in a value of this input must keep.
    pub(crate) fn precision(&self) -> Precision {
        if self.is_type_declared {
            self.constraint.precision()
        } else {
            Precision::Version
        }
    }

    /// Like [`ValueConstraint::parse_value`], for this input.
    pub(crate) fn parse_value(&self, user_input: &str) -> Result<Value, ValueError> {
        self.constraint
            .parse_with_precision(user_input, self.precision())
    }
}

/// A value violates a [`ValueConstraint`].
///
/// Use the alternate format, `{error:#}`, in messages: `expected integer, got "1.5"`. The plain
/// format is the wording for evaluation errors, which are hashed into output digests.
#[derive(Debug, Clone)]
pub enum ValueError {
    /// The value has the wrong type.
    WrongType {
        /// The required type.
        expected: ValueType,
        /// The rejected value.
        actual: Box<Value>,
    },
    /// The value is a string that is not among the choices.
    InvalidChoice {
        /// The rejected string.
        actual: String,
        /// The valid strings.
        choices: Vec<String>,
    },
    /// The text is not JSON, or its value could not be kept exactly.
    InvalidJson {
        /// The syntax error, the number that would change, or the limit that is exceeded.
        reason: String,
        /// The constraint that the text also violates, if any.
        violation: Option<Box<ValueError>>,
    },
}

impl fmt::Display for ValueError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WrongType { expected, actual } if formatter.alternate() => {
                let actual = text::truncate_line(&actual.to_string(), MAX_DISPLAYED_LENGTH);
                write!(formatter, "expected {}, got {actual}", expected.name())
            }
            Self::InvalidJson { reason, violation } => match violation {
                // The violation is the hashed message of earlier releases.
                Some(violation) if !formatter.alternate() => violation.fmt(formatter),
                _ => formatter.write_str(reason),
            },
            // Do not reword the next two messages: that would make steps of open runs stale.
            Self::WrongType { expected, actual } => {
                let actual = template::describe_value(actual);
                write!(
                    formatter,
                    "it must be {}, and is {actual}",
                    expected.description()
                )
            }
            Self::InvalidChoice { actual, choices } => {
                let suggestion =
                    text::format_suggestion(actual, choices.iter().map(String::as_str));
                let actual = text::truncate_line(actual, MAX_DISPLAYED_LENGTH);
                write!(
                    formatter,
                    "`{actual}` is not one of the choices; {suggestion}"
                )
            }
        }
    }
}

impl std::error::Error for ValueError {}

impl From<ValueError> for Error {
    fn from(error: ValueError) -> Self {
        Self::invalid_input(format!("{error:#}"))
    }
}

impl ValueType {
    /// Returns the type of `value`. Null maps to `String`, and every number to `Number`.
    pub fn from_value(value: &Value) -> Self {
        match value {
            Value::Null | Value::String(_) => Self::String,
            Value::Bool(_) => Self::Boolean,
            Value::Number(_) => Self::Number,
            Value::Array(_) => Self::Array,
            Value::Object(_) => Self::Object,
        }
    }

    /// Returns the name that a workflow file uses under `type`.
    pub fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::Number => "number",
            Self::Integer => "integer",
            Self::Boolean => "boolean",
            Self::Array => "array",
            Self::Object => "object",
        }
    }

    /// Returns a phrase that tells the user what to enter, such as "yes or no".
    pub fn description(self) -> &'static str {
        // Do not reword: evaluation errors contain these phrases, and they are hashed.
        match self {
            Self::String => "text",
            Self::Number => "a number",
            Self::Integer => "a whole number",
            Self::Boolean => "yes or no",
            Self::Array => "a JSON list",
            Self::Object => "a JSON object",
        }
    }
}

impl ValueConstraint {
    /// Returns whether the required type is boolean.
    pub(crate) fn is_boolean(&self) -> bool {
        self.r#type == ValueType::Boolean
    }

    /// Parses `user_input` as the required type, and validates the result.
    ///
    /// A choice matches regardless of case, a boolean may be `yes` or `no`, and other non-string
    /// types are parsed as JSON.
    pub(crate) fn parse_value(&self, user_input: &str) -> Result<Value, ValueError> {
        self.parse_with_precision(user_input, self.precision())
    }

    /// Returns what the numbers in a value must keep, if the required type was declared.
    fn precision(&self) -> Precision {
        match self.r#type {
            ValueType::Number => Precision::Value,
            _ => Precision::Version,
        }
    }

    fn parse_with_precision(
        &self,
        user_input: &str,
        precision: Precision,
    ) -> Result<Value, ValueError> {
        let normalized = user_input.trim().to_lowercase();
        let value = match (self.r#type, normalized.as_str()) {
            (ValueType::String, _) => {
                let exact_match = self.choices.iter().find(|choice| *choice == user_input);
                let choice = exact_match.or_else(|| {
                    self.choices
                        .iter()
                        .find(|choice| choice.to_lowercase() == normalized)
                });
                choice.map_or(user_input, String::as_str).into()
            }
            (ValueType::Boolean, "yes" | "y" | "true") => true.into(),
            (ValueType::Boolean, "no" | "n" | "false") => false.into(),
            _ => parse_json(user_input, precision)
                .map_err(|error| self.convert_json_error(user_input, &error))?,
        };
        self.validate_value(value)
    }

    /// Returns the reason why `user_input` is refused, given the `error` from parsing it as JSON.
    fn convert_json_error(&self, user_input: &str, error: &JsonError) -> ValueError {
        let value = serde_json::from_str(user_input).unwrap_or_else(|_| user_input.into());
        let is_json_structure = user_input.trim_start().starts_with(['[', '{']);
        match (self.validate_value(value), error) {
            (Err(violation), JsonError::Syntax(_)) if !is_json_structure => violation,
            (result, _) => ValueError::InvalidJson {
                reason: error.to_string(),
                violation: result.err().map(Box::new),
            },
        }
    }

    /// Like [`Self::validate_value`], for a value that a new run will store.
    pub(crate) fn validate_new_value(&self, value: Value) -> Result<Value, ValueError> {
        check_depth(&value).map_err(|error| ValueError::InvalidJson {
            reason: error.to_string(),
            violation: None,
        })?;
        self.validate_value(value)
    }

    /// Returns `value` if it satisfies the constraint. Where a string is required, a number or a
    /// boolean is converted to one.
    pub(crate) fn validate_value(&self, mut value: Value) -> Result<Value, ValueError> {
        if self.r#type == ValueType::String && (value.is_number() || value.is_boolean()) {
            value = value.to_string().into();
        }
        let has_required_type = match self.r#type {
            ValueType::Integer => value.is_i64() || value.is_u64(),
            expected => !value.is_null() && ValueType::from_value(&value) == expected,
        };
        if !has_required_type {
            return Err(ValueError::WrongType {
                expected: self.r#type,
                actual: Box::new(value),
            });
        }
        if let Value::String(string) = &value
            && !self.choices.is_empty()
            && !self.choices.contains(string)
        {
            return Err(ValueError::InvalidChoice {
                actual: string.clone(),
                choices: self.choices.clone(),
            });
        }
        Ok(value)
    }
}
