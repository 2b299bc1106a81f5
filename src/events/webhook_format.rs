//! The JSON payloads of chat services' incoming webhooks.
//!
//! A message can contain an agent's text, so each format disables the markup that mentions users or
//! hides a link's target.

use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::recipient::Notification;

const DISCORD_DOMAINS: [&str; 2] = ["discord.com", "discordapp.com"];
const DISCORD_MARKUP: &str = r"\*_~`|[]<>";

/// The payload format of a webhook.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
// Doc comments on the variants would change the published schema from `enum` to `oneOf`.
#[allow(missing_docs)]
pub(crate) enum WebhookFormat {
    Slack,
    Discord,
    GoogleChat,
}

impl WebhookFormat {
    /// Returns the format that the service at `url` needs.
    pub(super) fn from_url(url: &Url) -> Self {
        let host = url.host_str().unwrap_or_default();
        let is_discord = DISCORD_DOMAINS
            .iter()
            .any(|domain| host == *domain || host.ends_with(&format!(".{domain}")));
        // Discord has a Slack-compatible endpoint under this suffix.
        if is_discord && !url.path().ends_with("/slack") {
            Self::Discord
        } else if host == "chat.googleapis.com" {
            Self::GoogleChat
        } else {
            Self::Slack
        }
    }

    /// Returns the request body for `notification`.
    pub(super) fn build_payload(self, notification: &Notification) -> Value {
        let Notification { message, link, .. } = notification;
        match self {
            Self::Slack => {
                let escaped_message = message
                    .replace('&', "&amp;")
                    .replace('<', "&lt;")
                    .replace('>', "&gt;");
                let mut payload = json!(notification);
                payload["text"] = format!("{escaped_message}\n{link}").into();
                payload
            }
            // The notifier truncates `message`, so `content` is within Discord's 2,000 characters.
            Self::Discord => json!({
                "content": format!("{}\n{link}", escape_discord_markup(message)),
                "allowed_mentions": { "parse": [] },
            }),
            // Google Chat refuses unknown fields. Angle brackets mark its mentions and links.
            Self::GoogleChat => {
                let escaped_message = message.replace('<', "‹").replace('>', "›");
                json!({ "text": format!("{escaped_message}\n{link}") })
            }
        }
    }
}

fn escape_discord_markup(message: &str) -> String {
    let mut escaped = String::new();
    for character in message.chars() {
        if DISCORD_MARKUP.contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_is_detected_from_host() {
        for (url, expected) in [
            (
                "https://discord.com/api/webhooks/1/t",
                WebhookFormat::Discord,
            ),
            (
                "https://ptb.discordapp.com/api/webhooks/1/t",
                WebhookFormat::Discord,
            ),
            (
                "https://discord.com/api/webhooks/1/t/slack",
                WebhookFormat::Slack,
            ),
            (
                "https://notdiscord.com/api/webhooks/1/t",
                WebhookFormat::Slack,
            ),
            (
                "https://chat.googleapis.com/v1/spaces/s/messages",
                WebhookFormat::GoogleChat,
            ),
            ("https://hooks.slack.com/services/t", WebhookFormat::Slack),
        ] {
            let format = WebhookFormat::from_url(&url.parse().unwrap());
            assert_eq!(format, expected, "{url}");
        }
    }
}
