//! The demo script, which has scripted replies for the `new-project` workflow.

/// The steps at which the demo waits for approval, in order.
pub const DEMO_GATES: [&str; 9] = [
    "requirements",
    "plan",
    "architecture",
    "milestones[M1].test",
    "milestones[M1].review",
    "milestones[M2].test",
    "milestones[M2].review",
    "testing.qa",
    "delivery.test",
];

pub fn load_demo_script() -> serde_json::Value {
    serde_saphyr::from_str(include_str!("../../examples/demo.yaml")).unwrap()
}
