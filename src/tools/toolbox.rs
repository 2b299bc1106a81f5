//! `Tool` and `Toolbox`: the definition of tools and the dispatch of calls by name.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::document::json_text::decode_json_text;
use crate::text;

/// The output or the error message of a tool call. Both are text for a model.
pub type ToolResult = Result<String, String>;

/// A function that a model can call.
#[derive(Clone)]
pub struct Tool {
    /// The name by which the model calls the tool.
    pub name: String,
    /// The description that the model receives.
    pub description: String,
    /// The JSON Schema of the arguments.
    pub schema: Value,
    pub(super) handler: Arc<dyn Fn(Value) -> BoxFuture<'static, ToolResult> + Send + Sync>,
}

impl Tool {
    /// Creates a tool whose schema is derived from the argument type `A`. Each call deserializes
    /// the arguments and passes them to `handler` with a clone of `context`.
    pub fn new<C, A, F>(name: &str, description: &str, context: &C, handler: fn(C, A) -> F) -> Self
    where
        C: Clone + Send + Sync + 'static,
        A: DeserializeOwned + JsonSchema + 'static,
        F: Future<Output = ToolResult> + Send + 'static,
    {
        let settings = SchemaSettings::draft07().with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        });
        let mut schema = settings.into_generator().into_root_schema_for::<A>();
        schema.remove("title");
        let context = context.clone();
        let json_handler = move |arguments| match serde_json::from_value(arguments) {
            Ok(arguments) => handler(context.clone(), arguments).boxed(),
            Err(error) => {
                std::future::ready(Err(format!("the arguments are not valid: {error}"))).boxed()
            }
        };
        Self {
            name: name.to_owned(),
            description: description.to_owned(),
            schema: schema.to_value(),
            handler: Arc::new(json_handler),
        }
    }
}

/// The tools that are available to one agent.
#[derive(Clone, Default)]
pub struct Toolbox(pub Vec<Tool>);

impl Toolbox {
    /// Calls the tool `name` with `arguments`. Null is equivalent to an empty object, and JSON text
    /// is accepted wherever the tool's schema expects an array or an object.
    ///
    /// `name` may also have one of the forms that skills use, such as `memory/store` or
    /// `mcp__SERVER__memory_store` for `memory_store`.
    pub async fn run_tool(&self, name: &str, mut arguments: Value) -> ToolResult {
        let Some(tool) = self.find_tool(name) else {
            tracing::debug!("call of an unknown tool");
            let suggestion = text::format_suggestion(name, self.names());
            return Err(format!("there is no tool `{name}`; {suggestion}"));
        };
        if arguments.is_null() {
            arguments = json!({});
        }
        decode_json_text(&mut arguments, &tool.schema);
        // Arguments and results may contain secrets, and must not be logged.
        tracing::debug!(tool = tool.name, "tool call started");
        let result = (tool.handler)(arguments).await;
        tracing::debug!(
            tool = tool.name,
            is_error = result.is_err(),
            "tool call finished"
        );
        result
    }

    fn find_tool(&self, name: &str) -> Option<&Tool> {
        if let Some(tool) = self.0.iter().find(|tool| tool.name == name) {
            return Some(tool);
        }
        let normalized_name = name.rsplit("__").next()?.replace('/', "_");
        self.0.iter().find(|tool| tool.name == normalized_name)
    }

    /// Returns the names of the tools.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|tool| tool.name.as_str())
    }
}

/// Converts `result` to a tool result: its value as JSON, or its error message.
pub(crate) fn to_json_result(result: crate::Result<impl Serialize>) -> ToolResult {
    let value = result.map_err(|error| error.to_string())?;
    serde_json::to_string(&value).map_err(|error| error.to_string())
}
