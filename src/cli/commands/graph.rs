//! `flow graph`.

use flow::Result;
use flow::diagram::Diagram;
use serde_json::Map;

use crate::cli::args::GraphFormat;
use crate::cli::output::{print_json, print_stdout};
use crate::cli::render::text_graph::render_text_graph;
use crate::frontend::Context;

/// Prints the graph of `workflow`, or of the selected run if no workflow is named.
pub fn show_graph(context: &Context, workflow: Option<&str>, format: GraphFormat) -> Result<()> {
    let diagram = match workflow {
        Some(name) => Diagram::from_plan(
            &context.project.workflow(name, &context.cwd)?.plan,
            Map::new(),
        ),
        None => context.project.build_run_diagram(context.run_id)?.diagram,
    };
    match format {
        GraphFormat::Text => print_stdout(&render_text_graph(&diagram)),
        GraphFormat::Mermaid => print_stdout(&diagram.to_mermaid()),
        GraphFormat::Dot => print_stdout(&diagram.to_dot()),
        GraphFormat::Svg => print_stdout(&diagram.to_svg()?),
        GraphFormat::Json => print_json(&diagram),
    }
}
