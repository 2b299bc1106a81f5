//! Reads S3 settings from a profile in AWS's shared `config` and `credentials` files, which the
//! `object_store` crate does not support.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

/// If one of these variables is set, the environment provides the credentials.
const CREDENTIAL_VARIABLES: [&str; 4] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
];
const ACCESS_KEY_PROPERTIES: [&str; 3] = [
    "aws_access_key_id",
    "aws_secret_access_key",
    "aws_session_token",
];
/// The properties that select a source of credentials other than an access key.
const UNSUPPORTED_PROPERTIES: [&str; 5] = [
    "role_arn",
    "sso_session",
    "sso_start_url",
    "login_session",
    "credential_process",
];
/// The other properties that flow uses, each with the variables that override it.
const CONNECTION_PROPERTIES: [(&str, &[&str]); 2] = [
    ("region", &["AWS_REGION", "AWS_DEFAULT_REGION"]),
    ("endpoint_url", &["AWS_ENDPOINT", "AWS_ENDPOINT_URL"]),
];

type Properties = HashMap<String, String>;

/// A reason why the profile cannot be used. No message contains a property's value.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ProfileError {
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error(
        "AWS_PROFILE is `{0}`, but AWS's `config` and `credentials` files have no such profile"
    )]
    NotFound(String),
    #[error(
        "the AWS profile `{profile}` uses `{property}`, but flow reads only access keys from a \
         profile; set the variables that `aws configure export-credentials --format env` prints"
    )]
    UnsupportedSource {
        profile: String,
        property: &'static str,
    },
}

/// Returns the settings of the profile that `AWS_PROFILE` names, or else of the default profile, as
/// `object_store` configuration keys and values. `get_variable` reads the environment, and a setting
/// that the environment overrides is omitted.
///
/// The default profile applies only if it has an access key and the environment has no credentials.
pub(crate) fn load_profile_settings(
    get_variable: impl Fn(&str) -> Option<String>,
) -> Result<Vec<(&'static str, String)>, ProfileError> {
    let get_variable = |name: &str| get_variable(name).filter(|value| !value.is_empty());
    let has_any_variable = |names: &[&str]| names.iter().any(|name| get_variable(name).is_some());
    let selected_name = get_variable("AWS_PROFILE");
    if selected_name.is_none() && has_any_variable(&CREDENTIAL_VARIABLES) {
        return Ok(Vec::new());
    }
    let name = selected_name.as_deref().unwrap_or("default");
    let uses_profile_credentials = !has_any_variable(&["AWS_ACCESS_KEY_ID"]);
    let properties = match load_profile(name, &get_variable)? {
        Some(properties) => properties,
        None if selected_name.is_some() && uses_profile_credentials => {
            return Err(ProfileError::NotFound(name.to_owned()));
        }
        None => return Ok(Vec::new()),
    };

    // An access key beside `role_arn` is only the means to assume that role.
    let unsupported_property = UNSUPPORTED_PROPERTIES
        .into_iter()
        .find(|property| properties.contains_key(*property));
    let has_access_key = properties.contains_key("aws_access_key_id");
    if selected_name.is_none() && (!has_access_key || unsupported_property.is_some()) {
        return Ok(Vec::new());
    }
    let mut keys = Vec::new();
    if uses_profile_credentials {
        if let Some(property) = unsupported_property {
            let profile = name.to_owned();
            return Err(ProfileError::UnsupportedSource { profile, property });
        }
        keys.extend(ACCESS_KEY_PROPERTIES);
    }
    for (key, variables) in CONNECTION_PROPERTIES {
        if !has_any_variable(variables) {
            keys.push(key);
        }
    }
    Ok(keys
        .into_iter()
        .filter_map(|key| Some((key, properties.get(key)?.clone())))
        .collect())
}

/// Returns the properties of the profile `name`, or `None` if neither file defines it. Those in the
/// `credentials` file take precedence.
fn load_profile(
    name: &str,
    get_variable: &impl Fn(&str) -> Option<String>,
) -> Result<Option<Properties>, ProfileError> {
    let mut config_sections = vec![format!("profile {name}")];
    if name == "default" {
        config_sections.push(name.to_owned());
    }
    let mut profile: Option<Properties> = None;
    for (variable, default_path, sections) in [
        ("AWS_CONFIG_FILE", ".aws/config", config_sections),
        (
            "AWS_SHARED_CREDENTIALS_FILE",
            ".aws/credentials",
            vec![name.to_owned()],
        ),
    ] {
        let path = match (get_variable(variable), get_variable("HOME")) {
            (Some(path), Some(home)) if path.starts_with("~/") => Path::new(&home).join(&path[2..]),
            (Some(path), _) => PathBuf::from(path),
            (None, Some(home)) => Path::new(&home).join(default_path),
            (None, None) => continue,
        };
        let text = match std::fs::read_to_string(&path) {
            Ok(text) => text,
            // A machine that gets its credentials elsewhere must work without a readable home.
            Err(_) if get_variable("AWS_PROFILE").is_none() => continue,
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            Err(source) => return Err(ProfileError::Read { path, source }),
        };
        if let Some(properties) = parse_sections(&text, &sections) {
            profile.get_or_insert_default().extend(properties);
        }
    }
    Ok(profile)
}

/// Returns the properties of the INI sections of `text` that are named in `section_names`, or `None`
/// if it has no such section.
fn parse_sections(text: &str, section_names: &[String]) -> Option<Properties> {
    let mut properties: Option<Properties> = None;
    let mut is_selected = false;
    // A line that is indented further than the last property is nested in it, as under `s3 =`.
    let mut property_indent = usize::MAX;
    for line in text.trim_start_matches('\u{feff}').lines() {
        let indent = line.len() - line.trim_start().len();
        let words: Vec<&str> = line
            .split_whitespace()
            .take_while(|word| !word.starts_with(['#', ';']))
            .collect();
        let content = words.join(" ");
        if let Some(header) = content.strip_prefix('[') {
            let section_name = header.split(']').next().unwrap_or_default().trim();
            is_selected = section_names.iter().any(|name| name == section_name);
            property_indent = usize::MAX;
            if is_selected {
                properties.get_or_insert_default();
            }
        } else if is_selected
            && indent <= property_indent
            && let Some((key, value)) = content.split_once('=')
        {
            property_indent = indent;
            if !value.is_empty() {
                let key = key.trim().to_ascii_lowercase();
                properties
                    .get_or_insert_default()
                    .insert(key, value.trim().to_owned());
            }
        }
    }
    properties
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = "
[default]
region = us-west-2
[profile  team] # shared
region = eu-west-1 ; Ireland
s3 =
  region = nested
endpoint_url=http://127.0.0.1:9000
aws_access_key_id = overridden
[profile sso]
sso_session = work
region = eu-north-1
";
    const CREDENTIALS: &str = "[default]\r
aws_access_key_id = dummy\r
aws_secret_access_key = dummy-secret\r
[team]
  # aws_access_key_id = old
  AWS_ACCESS_KEY_ID = team
  aws_secret_access_key = team#secret
  aws_session_token = token==
";

    /// Returns the settings as `key=value` pairs, or the error message, for a scratch home directory
    /// that has `credentials`.
    fn describe_settings(credentials: &str, variables: &[(&str, &str)]) -> String {
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir(home.path().join(".aws")).unwrap();
        std::fs::write(home.path().join(".aws/config"), CONFIG).unwrap();
        std::fs::write(home.path().join(".aws/credentials"), credentials).unwrap();
        let mut environment: HashMap<&str, &str> = variables.iter().copied().collect();
        environment.insert("HOME", home.path().to_str().unwrap());
        match load_profile_settings(|name| environment.get(name).map(ToString::to_string)) {
            Ok(settings) => {
                let pairs = settings.iter().map(|(key, value)| format!("{key}={value}"));
                pairs.collect::<Vec<_>>().join(" ")
            }
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn profile_is_merged_from_both_files() {
        assert_eq!(
            describe_settings(CREDENTIALS, &[]),
            "aws_access_key_id=dummy aws_secret_access_key=dummy-secret region=us-west-2"
        );
        assert_eq!(
            describe_settings(CREDENTIALS, &[("AWS_PROFILE", "team")]),
            "aws_access_key_id=team aws_secret_access_key=team#secret aws_session_token=token== \
             region=eu-west-1 endpoint_url=http://127.0.0.1:9000"
        );
    }

    #[test]
    fn environment_overrides_profile() {
        let access_key = ("AWS_ACCESS_KEY_ID", "from-environment");
        assert_eq!(describe_settings(CREDENTIALS, &[access_key]), "");
        assert_eq!(
            describe_settings(CREDENTIALS, &[access_key, ("AWS_PROFILE", "sso")]),
            "region=eu-north-1"
        );
        let variables = [("AWS_REGION", "us-east-2")];
        assert!(!describe_settings(CREDENTIALS, &variables).contains("region"));
        let variables = [("AWS_SHARED_CREDENTIALS_FILE", "~/absent")];
        assert_eq!(describe_settings(CREDENTIALS, &variables), "");
    }

    #[test]
    fn unusable_profile_is_an_error_only_if_selected() {
        let message = describe_settings(CREDENTIALS, &[("AWS_PROFILE", "sso")]);
        assert!(message.contains("`sso` uses `sso_session`"), "{message}");
        let message = describe_settings(CREDENTIALS, &[("AWS_PROFILE", "absent")]);
        assert!(message.contains("no such profile"), "{message}");
        assert_eq!(describe_settings("[default]\nrole_arn = arn", &[]), "");
    }
}
