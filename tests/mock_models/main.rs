//! Tests of the mock model server itself: what it rejects, sends and bills. They do not run flow.

mod billing;
mod client;
// These tests use only a part of the module.
#[allow(dead_code, unused_imports)]
#[path = "../support/model/mod.rs"]
mod model;
mod reasoning;
mod rejections;
mod responses;
