//! Gives a workflow a skill that exists only in this program, and prints the briefing that its role gets.
//! `cargo run --example skill_in_memory`

use flow::agent::{Cast, Player};
use flow::engine::Drive;
use flow::project::{Launch, Project};
use flow::schedule::Witness;
use flow::skill::Skill;

const WORKFLOW: &str = "
roles:
  writer: { prompt: You write release notes., skills: [{ name: house-style, preload: true }] }
steps:
  notes: { role: writer, task: Write the notes for version 2. }
";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let skill = Skill::new(
        "house-style",
        "How our public texts are written.",
        "Lead with what the reader gains.",
    )
    .with_resource("references/words.md", "Write `use`, not `leverage`.");

    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("notes.yaml"), WORKFLOW)?;
    let project = Project::at(folder.path())?;
    let workflow = project.workflow_with_skills("notes.yaml", project.root(), vec![skill])?;

    // `project.config()?.player("claude", project.root())?` would have an agent play the role.
    let by = Witness {
        who: "example".to_owned(),
        via: "the library".to_owned(),
    };
    let mut engine = project.start(Launch::new(workflow, Cast::of(Player::manual()), by))?;
    engine.drive(Drive::default(), &mut drop)?;

    // The run has its own copy of the skill, so any process can read it or go on with it.
    let (_, briefing) = project.briefing(None, None)?;
    print!("{}", std::fs::read_to_string(briefing)?);
    Ok(())
}
