//! Generates the OpenAPI document from the parameter, body and response types of the handlers.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::error::ApiError;

/// Collects operations and the schemas that they reference.
pub(super) struct OpenApiBuilder {
    paths: Map<String, Value>,
    /// Describes types as they are deserialized, so a field with a default is optional.
    request_schemas: SchemaGenerator,
    /// Describes types as they are serialized, so a field is required unless it can be skipped.
    response_schemas: SchemaGenerator,
}

impl OpenApiBuilder {
    pub(super) fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        Self {
            paths: Map::new(),
            request_schemas: settings.clone().into_generator(),
            response_schemas: settings.for_serialize().into_generator(),
        }
    }

    /// Adds a GET operation with parameters `P` and response `R`.
    pub(super) fn add_get<P: JsonSchema, R: JsonSchema>(&mut self, path: &str, summary: &str) {
        let operation = self.build_operation::<P, R>(path, summary);
        self.insert_operation(path, "get", operation);
    }

    /// Adds a POST operation with parameters `P`, request body `B` and response `R`.
    pub(super) fn add_post<P: JsonSchema, B: JsonSchema, R: JsonSchema>(
        &mut self,
        path: &str,
        summary: &str,
    ) {
        let content = build_json_content(self.request_schemas.subschema_for::<B>());
        let mut operation = self.build_operation::<P, R>(path, summary);
        operation["requestBody"] = json!({ "required": true, "content": content });
        self.insert_operation(path, "post", operation);
    }

    pub(super) fn into_document(mut self) -> Value {
        let mut schemas = self.request_schemas.take_definitions(true);
        schemas.extend(self.response_schemas.take_definitions(true));
        let token_scheme = json!({
            "type": "http",
            "scheme": "bearer",
            "description": "The token in the link that `flow serve` prints.",
        });
        json!({
            "openapi": "3.1.0",
            "info": { "title": "flow", "version": env!("CARGO_PKG_VERSION") },
            "security": [{ "token": [] }],
            "paths": self.paths,
            "components": { "securitySchemes": { "token": token_scheme }, "schemas": schemas },
        })
    }

    fn insert_operation(&mut self, path: &str, method: &str, operation: Value) {
        self.paths.entry(path).or_insert_with(|| json!({}))[method] = operation;
    }

    fn build_operation<P: JsonSchema, R: JsonSchema>(
        &mut self,
        path: &str,
        summary: &str,
    ) -> Value {
        let parameters = self.list_parameters::<P>(path);
        let success = build_json_content(self.response_schemas.subschema_for::<R>());
        let failure = build_json_content(self.response_schemas.subschema_for::<ApiError>());
        json!({
            "summary": summary,
            "parameters": parameters,
            "responses": {
                "200": { "description": "Success.", "content": success },
                "default": { "description": "The request failed.", "content": failure },
            },
        })
    }

    /// Describes each field of `P` as a path parameter if `path` has a placeholder for it, or else
    /// as a query parameter.
    fn list_parameters<P: JsonSchema>(&mut self, path: &str) -> Vec<Value> {
        let struct_schema = P::json_schema(&mut self.request_schemas).to_value();
        let Some(fields) = struct_schema["properties"].as_object() else {
            return Vec::new();
        };
        let required_names = struct_schema["required"].as_array();
        let mut parameters = Vec::new();
        for (name, schema) in fields {
            let is_in_path = path.contains(&format!("{{{name}}}"));
            parameters.push(json!({
                "name": name,
                "in": if is_in_path { "path" } else { "query" },
                "required": required_names.is_some_and(|names| names.contains(&json!(name))),
                "schema": schema,
            }));
        }
        parameters
    }
}

fn build_json_content(schema: Schema) -> Value {
    json!({ "application/json": { "schema": schema } })
}
