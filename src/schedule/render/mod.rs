//! Renders templates and evaluates expressions with the variables that are visible at a node.
//!
//! Rendered text is hashed into fingerprints, so the names, order and values of the variables must
//! not change.

mod renderer;
mod step;
mod step_value;
mod values;

pub(super) use renderer::Renderer;
pub(super) use step::{
    render_agent_task, render_call_inputs, render_command_spec, try_render_artifact_name,
};
pub(super) use values::{build_node_value, build_roles_value};
