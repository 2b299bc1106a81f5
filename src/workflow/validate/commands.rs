//! Builds `run` steps.

use super::Validator;
use super::node_ref::NodeRef;
use crate::template::TEMPLATE_VARIABLES;
use crate::workflow::step_file::{CommandFile, StepFile};
use crate::workflow::{Command, RunStep};

// Do not change the shell arguments in this file: they are hashed into step fingerprints.
const DEFAULT_SHELL: &str = "bash";
const BASH_FLAGS: [&str; 3] = ["-eo", "pipefail", "-c"];

impl Validator<'_> {
    /// Builds the settings of the step `file`. Returns `None` if it has no `run`.
    pub(super) fn build_run_step(&mut self, file: &StepFile, node: NodeRef) -> Option<RunStep> {
        let check = file.check == Some(true);
        let once = file.once == Some(true);
        if check && once {
            self.diagnostics.add(
                node.key_span("once"),
                "`check` and `once` are mutually exclusive",
                "a check runs again when the files change; remove one of the keys",
            );
        }
        let command = self.build_command(file.run.as_ref()?, node.get("run"));
        Some(RunStep {
            // A placeholder keeps the step in the plan, so that its other keys are validated.
            command: command.unwrap_or(Command::Arguments(Vec::new())),
            shell: self.build_shell_arguments(file, node),
            stdin: self.compile_optional_template(file.stdin.as_deref(), node.get("stdin")),
            cwd: self.compile_optional_template(file.cwd.as_deref(), node.get("cwd")),
            output: file
                .output
                .as_ref()
                .map(|schema| self.validate_output_schema(schema, node.get("output"))),
            access: file.access.unwrap_or_default(),
            retry_policy: self.build_retry_policy(file, node),
            must_fail: file.must_fail == Some(true),
            sandbox: file.sandbox == Some(true),
            check,
            once,
        })
    }

    fn build_command(&mut self, file: &CommandFile, node: NodeRef) -> Option<Command> {
        match file {
            CommandFile::Shell(script) if !script.trim().is_empty() => {
                self.reject_templates(script, node);
                Some(Command::Shell(script.clone()))
            }
            CommandFile::Arguments(arguments) if !arguments.is_empty() => {
                let mut templates = Vec::new();
                for (index, argument) in arguments.iter().enumerate() {
                    templates.extend(self.compile_template(argument, node.item(index)));
                }
                Some(Command::Arguments(templates))
            }
            CommandFile::Computed(computed) => self
                .compile_expression(&computed.script, node.get("script"))
                .map(Command::Computed),
            CommandFile::Shell(_) | CommandFile::Arguments(_) => {
                self.diagnostics
                    .add(node.span(), "`run` is empty", "specify the command to run");
                None
            }
        }
    }

    /// Reports each `{{ }}` in the shell `script` that starts with one of flow's variables. Other
    /// uses are allowed, because programs such as `docker` have the same syntax.
    fn reject_templates(&mut self, script: &str, node: NodeRef) {
        for (start, _) in script.match_indices("{{") {
            let Some(length) = script[start..].find("}}") else {
                return;
            };
            let expression = script[start + 2..start + length].trim_matches(['-', ' ']);
            let mut names = expression
                .split(|character: char| !character.is_alphanumeric() && character != '_');
            if !names
                .next()
                .is_some_and(|name| TEMPLATE_VARIABLES.contains(&name))
            {
                continue;
            }
            let reference = expression
                .split([' ', '|', '['])
                .next()
                .unwrap_or(expression);
            let variable = reference
                .rsplit('.')
                .next()
                .unwrap_or(reference)
                .to_uppercase();
            let env_entry = format!("{variable}: \"{{{{ {expression} }}}}\"");
            self.diagnostics.add(
                node.span().subspan(script, start..start + length + 2),
                "templates are not allowed in a shell string, to prevent command injection",
                format!("write \"${variable}\" here, and add `env: {{ {env_entry} }}`"),
            );
        }
    }

    /// Returns the interpreter and the arguments that precede the script of the step `file`.
    fn build_shell_arguments(&mut self, file: &StepFile, node: NodeRef) -> Vec<String> {
        let shell = file.shell.as_deref().map_or(DEFAULT_SHELL, str::trim);
        if shell == DEFAULT_SHELL {
            return [DEFAULT_SHELL]
                .into_iter()
                .chain(BASH_FLAGS)
                .map(str::to_owned)
                .collect();
        }
        if matches!(file.run, Some(CommandFile::Arguments(_))) {
            self.diagnostics.add(
                node.key_span("shell"),
                "`shell` has no effect when `run` is a list of arguments",
                "remove `shell`, or write the command as a string",
            );
        }
        let mut arguments = shell_words::split(shell).unwrap_or_default();
        match arguments.as_slice() {
            [] => self.diagnostics.add(
                node.get("shell").span(),
                "invalid value for `shell`: expected a program",
                "write it like `zsh` or `node -e`",
            ),
            [program] => {
                let flags = get_script_flags(program);
                arguments.extend(flags.iter().map(|flag| (*flag).to_owned()));
            }
            // The user specified the flags.
            _ => {}
        }
        arguments
    }
}

/// Returns the flags with which the interpreter `program` runs a script given as an argument.
fn get_script_flags(program: &str) -> &'static [&'static str] {
    match program.rsplit('/').next().unwrap_or(program) {
        // With `-e`, a shell fails at the first failing line, not only at the last.
        "bash" | "zsh" => &BASH_FLAGS,
        "sh" | "dash" | "ksh" => &["-ec"],
        "node" | "ruby" | "perl" => &["-e"],
        _ => &["-c"],
    }
}
