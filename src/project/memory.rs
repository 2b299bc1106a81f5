//! Access to the project's skills, agent files and shared memory from outside a step.

use super::Project;
use crate::agent::{ApiKeyVariables, Cast, Player};
use crate::error::Result;
use crate::memory::Author;
use crate::skill::Catalog;
use crate::tools::memory::MemoryToolContext;

impl Project {
    /// Returns every skill that the project can use.
    pub fn load_skills(&self) -> Catalog {
        Catalog::discover_skills(&[self.root().to_owned()])
    }

    /// Returns every agent file (`.claude/agents`) that the project can use.
    pub fn load_agent_files(&self) -> Catalog {
        Catalog::discover_agents(&[self.root().to_owned()])
    }

    /// Opens the project's memory for `author`. API keys are masked in the entries that it writes,
    /// and so are the run's secrets if `author` is a step.
    pub fn open_memory(&self, mut author: Author) -> Result<MemoryToolContext> {
        let settings = self.config()?.agent_settings();
        author.secrets = match &author.step {
            Some((run_id, _)) => {
                let run = self.load_run(Some(*run_id))?;
                run.build_execution_context().secrets()
            }
            None => ApiKeyVariables::new(&Cast::of(Player::manual()), &settings)
                .load_secrets(&self.layout, &[]),
        };
        Ok(MemoryToolContext {
            memory: settings.open_memory(&self.layout),
            author,
            sender: None,
        })
    }
}
