//! Pins what users and their stored runs depend on: fingerprints, stores of released versions, the command line, JSON
//! output and the documented library programs. `src/format_tests.rs` pins the JSON of each stored type.
//!
//! The files in `tests/golden/` and `tests/fixtures/` record released behaviour. A test that disagrees with them has
//! found a breaking change, so fix the code and not the file. Only the help text in `snapshots/` may be reworded:
//! update it with `INSTA_UPDATE=always cargo test --test compatibility help_text`.

#[path = "../support/mod.rs"]
mod support;

mod command_line;
mod fingerprints;
mod fixture;
mod json_output;
mod programs;
mod schemas;
mod upgrade;

/// Compares `actual` with `tests/golden/snapshots/{name}.snap`.
#[track_caller]
fn assert_golden(name: &str, actual: &str) {
    assert_snapshot_in("../golden/snapshots", name, actual);
}

/// Compares `actual` with `{name}.snap` in `directory`, which is relative to this file.
#[track_caller]
fn assert_snapshot_in(directory: &str, name: &str, actual: &str) {
    insta::with_settings!({ snapshot_path => directory, prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, actual);
    });
}
