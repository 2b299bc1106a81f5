//! Keeps a step's fingerprint unchanged when its project is renamed or copied.

use std::path::{Path, PathBuf};

use serde_json::Value;

/// The hashed key of a skill's directory.
const SKILL_DIRECTORY_KEY: &str = "folder";

/// Rewrites the store paths and the skill directories in `input`, the JSON of a step's input, from
/// the project directory `current` to `original`.
///
/// Other text is left as it is, since a workflow may name either directory literally.
pub(super) fn restore_original_paths(input: &mut Value, current: &Path, original: &Path) {
    match input {
        Value::String(text) => {
            let format_store_path = |project: &Path| format!("{}/.flow/store/", project.display());
            *text = text.replace(&format_store_path(current), &format_store_path(original));
        }
        Value::Array(items) => {
            for item in items {
                restore_original_paths(item, current, original);
            }
        }
        Value::Object(fields) => {
            for (key, value) in fields {
                if key == SKILL_DIRECTORY_KEY
                    && let Value::String(directory) = value
                    && let Ok(relative_path) = Path::new(directory).strip_prefix(current)
                {
                    let components = original.components().chain(relative_path.components());
                    *directory = components.collect::<PathBuf>().display().to_string();
                } else {
                    restore_original_paths(value, current, original);
                }
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}
