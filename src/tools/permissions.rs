//! Authorization of an agent's operations, by the role's permissions or else by asking the user.

use std::path::{Component, Path, PathBuf};

use super::ToolContext;
use crate::process::format_config_line;
use crate::step_channel::StepMessage;
use crate::text;
use crate::workflow::ShellPolicy;

/// The maximum number of symbolic links in one path. Linux has the same limit.
const MAX_SYMLINKS: u8 = 40;
const MAX_LISTED_COMMANDS: usize = 40;

/// An operation that an agent requests.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Operation<'a> {
    /// Read a file, or list or search a directory.
    Read(&'a Path),
    /// Create, modify, move or delete a file.
    Write(&'a Path),
    /// Run a shell command.
    RunCommand(&'a str),
    /// Search the web or fetch a URL.
    AccessWeb,
}

/// The result of evaluating an [`Operation`] against a role's permissions.
#[derive(Debug, PartialEq)]
pub(crate) enum PolicyDecision {
    /// The role permits the operation.
    Allow,
    /// The role forbids the operation, for this reason.
    Deny(String),
    /// The user must decide on this request, such as "read /etc/hosts".
    ///
    /// The request is stored with the user's response and compared with later requests. If its
    /// wording changes, users are asked again in open runs.
    AskUser(String),
}

/// A denied operation. The message is text for the agent.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PermissionDenied {
    /// The role forbids the operation.
    #[error("Refused: {reason}.")]
    Forbidden { reason: String },
    /// The user denied the request, with `message`.
    #[error("The person does not let you {request}. {message}")]
    DeniedByUser { request: String, message: String },
    /// The request needs the user's approval, and the config denies all such requests.
    #[error("Refused: your rights do not let you {request}.")]
    RequestsDisabled { request: String },
}

impl PermissionDenied {
    /// Returns whether `message`, the error of a tool call, is that of one of the variants.
    pub(crate) fn matches_message(message: &str) -> bool {
        message.starts_with("Refused: ") || message.starts_with("The person does not let you ")
    }
}

/// Lets a tool return a denial as its error message with `?`.
impl From<PermissionDenied> for String {
    fn from(denial: PermissionDenied) -> Self {
        denial.to_string()
    }
}

impl ToolContext {
    /// Evaluates `operation` against the role's permissions. A path is evaluated after its symbolic
    /// links are resolved.
    pub(crate) fn evaluate_policy(&self, operation: Operation) -> PolicyDecision {
        match operation {
            Operation::Read(path) => self.evaluate_read(path),
            Operation::Write(path) => self.evaluate_write(path),
            Operation::RunCommand(command) => self.evaluate_command(command),
            Operation::AccessWeb if self.role.tools.web => PolicyDecision::Allow,
            Operation::AccessWeb => {
                PolicyDecision::Deny(format!("the role `{}` may not use the web", self.role.name))
            }
        }
    }

    fn evaluate_read(&self, path: &Path) -> PolicyDecision {
        let path = self.resolve_path(path);
        if let Some(denial) = self.check_credentials(&path) {
            return denial;
        }
        if self.is_in_step_directories(&path)
            || self.is_inside_any(&path, &[&self.layout.store_directory()])
            || self.is_inside_any(&path, &self.list_skill_directories())
        {
            return PolicyDecision::Allow;
        }
        // Do not reword: requests are stored, and later requests are compared with them.
        PolicyDecision::AskUser(format!("read {}", path.display()))
    }

    fn evaluate_write(&self, path: &Path) -> PolicyDecision {
        if !self.role.has_write_access() {
            return PolicyDecision::Deny(format!(
                "the role `{}` has only read access",
                self.role.name
            ));
        }
        let path = self.resolve_path(path);
        if let Some(denial) = self.check_credentials(&path) {
            return denial;
        }
        let protected_directories: [&Path; 3] = [
            &self.layout.flow_directory(),
            &self.layout.working_directory.join(".flow"),
            &self.layout.working_directory.join(".git"),
        ];
        if self.is_inside_any(&path, &protected_directories) {
            return PolicyDecision::Deny(format!("no agent may write {}", path.display()));
        }
        if self.is_in_step_directories(&path) {
            return PolicyDecision::Allow;
        }
        // Do not reword: requests are stored, and later requests are compared with them.
        PolicyDecision::AskUser(format!("write {}", path.display()))
    }

    /// Returns a denial if `resolved_path` is hidden. This does not depend on a sandbox.
    fn check_credentials(&self, resolved_path: &Path) -> Option<PolicyDecision> {
        if !self.sandbox_policy.read_policy.is_hidden(resolved_path) {
            return None;
        }
        Some(PolicyDecision::Deny(format!(
            "{} may hold the user's credentials; only the user can open it, with `{}` in the config",
            resolved_path.display(),
            format_config_line("readable", resolved_path)
        )))
    }

    fn evaluate_command(&self, command: &str) -> PolicyDecision {
        let role_name = &self.role.name;
        match self.role.shell_policy() {
            policy if policy.allows_command(command) => PolicyDecision::Allow,
            ShellPolicy::Allowlist(commands) if !commands.is_empty() => {
                let quoted_commands = commands.iter().map(|allowed| format!("`{allowed}`"));
                PolicyDecision::Deny(format!(
                    "the role `{role_name}` may run only {}, one at a time and with no pipe or \
                     redirection",
                    text::format_list(quoted_commands, MAX_LISTED_COMMANDS)
                ))
            }
            _ => PolicyDecision::Deny(format!("the role `{role_name}` may run no command")),
        }
    }

    /// Returns whether `resolved_path` is in the working, scratch or temporary directory.
    fn is_in_step_directories(&self, resolved_path: &Path) -> bool {
        self.is_inside_any(
            resolved_path,
            &[
                &self.layout.working_directory,
                &self.scratch_directory,
                &self.temp_directory,
            ],
        )
    }

    fn is_inside_any(&self, resolved_path: &Path, directories: &[&Path]) -> bool {
        directories
            .iter()
            .any(|directory| resolved_path.starts_with(self.resolve_path(directory)))
    }

    /// Returns the directories of the role's skills that are on disk.
    pub(crate) fn list_skill_directories(&self) -> Vec<&Path> {
        self.role
            .skills
            .iter()
            .filter_map(|binding| binding.skill.directory_on_disk())
            .collect()
    }

    /// Succeeds if `decision` allows the operation, or if it defers to the user and the user allows
    /// it. The user is not asked a second time about the same request.
    pub(crate) async fn authorize(&self, decision: PolicyDecision) -> Result<(), PermissionDenied> {
        let request = match decision {
            PolicyDecision::Allow => return Ok(()),
            PolicyDecision::Deny(reason) => {
                tracing::debug!(role = self.role.name, "operation forbidden for the role");
                return Err(PermissionDenied::Forbidden { reason });
            }
            PolicyDecision::AskUser(request) => self.secrets.mask(&request),
        };
        let mut responses = self.permissions.lock().await;
        let is_answered = responses.iter().any(|response| response.request == request);
        if self.can_ask_user && !is_answered {
            tracing::debug!(role = self.role.name, "requesting permission from the user");
            self.report_activity(&format!("asks to {request}"));
            let response = self.sender.send_request(|responder| {
                StepMessage::PermissionRequest(request.clone(), responder)
            });
            responses.push(self.run_without_idle_timeout(response).await);
        }
        match responses
            .iter()
            .rfind(|response| response.request == request)
        {
            Some(response) if response.granted => Ok(()),
            Some(response) => Err(PermissionDenied::DeniedByUser {
                request,
                message: response.message.clone(),
            }),
            None => Err(PermissionDenied::RequestsDisabled { request }),
        }
    }

    /// Resolves `path`, authorizes reading it, and returns the resolved path.
    pub(super) async fn authorize_read(&self, path: &str) -> Result<PathBuf, PermissionDenied> {
        let path = self.resolve_path(Path::new(path));
        self.authorize(self.evaluate_read(&path)).await?;
        Ok(path)
    }

    /// Resolves `path`, authorizes writing it, and returns the resolved path.
    pub(super) async fn authorize_write(&self, path: &str) -> Result<PathBuf, PermissionDenied> {
        let path = self.resolve_path(Path::new(path));
        self.authorize(self.evaluate_write(&path)).await?;
        Ok(path)
    }

    /// Resolves `path` against the working directory and follows every symbolic link in it. The
    /// path need not exist.
    pub(crate) fn resolve_path(&self, path: &Path) -> PathBuf {
        let mut remaining_links = MAX_SYMLINKS;
        resolve_symlinks(
            &self.layout.working_directory.join(path),
            &mut remaining_links,
        )
    }
}

/// Follows the symbolic links in `path`. Unlike `canonicalize`, this accepts missing components,
/// such as the target of a link to a file that is about to be created.
fn resolve_symlinks(path: &Path, remaining_links: &mut u8) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            resolved.pop();
            continue;
        }
        let Ok(target) = resolved.join(component).read_link() else {
            resolved.push(component);
            continue;
        };
        if *remaining_links == 0 {
            // The kernel would follow the unresolved link to a path that was never checked, so the
            // result is a path that is outside every permitted directory.
            return PathBuf::from("/too many links");
        }
        *remaining_links -= 1;
        resolved = resolve_symlinks(&resolved.join(target), remaining_links);
    }
    resolved
}
