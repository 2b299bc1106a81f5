//! flow as its users meet it: the real binary, in scratch projects.

#[path = "../support/mod.rs"]
mod support;

mod agents;
mod amendments;
mod asks;
mod briefings;
mod budgets;
mod changing;
mod checks;
mod commands;
mod docs;
mod doctor;
mod drawing;
mod examples;
mod exchange;
mod false_success;
mod file_changes;
mod gates;
mod groups;
mod history;
mod language_server;
mod limits;
mod memory;
mod new_project;
mod processes;
mod reloading;
mod resuming;
mod rework;
mod rights;
mod routes;
mod saved_files;
mod schemas;
mod scouts;
mod skills;
mod squad;
mod store;
mod terminal;
mod triggers;
mod validation;
mod values;
mod work_trees;
mod workflow_tests;
