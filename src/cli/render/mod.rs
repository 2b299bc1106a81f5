//! Renders runs, their progress and their pending actions for a terminal.

pub mod json_lines;
pub mod pending_action;
pub mod progress;
pub mod report_summary;
pub mod run_summary;
pub mod text_graph;
