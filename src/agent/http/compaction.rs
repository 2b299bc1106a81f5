//! Shortens a conversation that no longer fits in the model's context window.
//!
//! Old tool results go first, because they are most of a conversation and the model can read a
//! file again. Whole turns go next, so a tool call always keeps its result and its reasoning.

use super::conversation::{Conversation, Turn};
use crate::text;

const REMOVED_RESULT: &str = "[This result was removed to free context.]";
/// A result of at most this size is never shortened.
const SMALL_RESULT_BYTES: usize = 300;
/// The maximum length of the line that describes a removed tool call.
const MAX_CALL_LINE_CHARS: usize = 120;
/// The lines for removed tool calls take at most one part in this many of the target size.
const CALL_LINES_DIVISOR: usize = 8;

/// Shortens the history of `conversation` to at most `target_bytes`.
pub(super) fn compact_conversation(conversation: &mut Conversation, target_bytes: usize) {
    let recent_budget = target_bytes / 2;
    if let Some((latest_turn, earlier_turns)) = conversation.turns.split_last_mut() {
        truncate_results(latest_turn, recent_budget);
        let mut recent_bytes = latest_turn.count_bytes();
        for turn in earlier_turns.iter_mut().rev() {
            recent_bytes += turn.count_bytes();
            if recent_bytes > recent_budget {
                remove_results(turn);
            }
        }
    }
    if conversation.count_history_bytes() > target_bytes {
        let line_budget = target_bytes / CALL_LINES_DIVISOR;
        remove_oldest_turns(conversation, target_bytes - line_budget);
        retain_latest_lines(&mut conversation.removed_calls, line_budget);
    }
}

/// Truncates the results of `turn` to about `max_bytes` in total, if they exceed it.
fn truncate_results(turn: &mut Turn, max_bytes: usize) {
    if turn.tool_results.iter().map(String::len).sum::<usize>() <= max_bytes {
        return;
    }
    let max_result_bytes = (max_bytes / turn.tool_results.len()).max(SMALL_RESULT_BYTES);
    for result in &mut turn.tool_results {
        if result.len() <= max_result_bytes {
            continue;
        }
        // The end of a result has a command's error, or the offset of a file's next page.
        let head_end = result.floor_char_boundary(max_result_bytes / 2);
        let tail_start = result.ceil_char_boundary(result.len() - max_result_bytes / 4);
        let note = format!(
            "\n[{} bytes were removed here to free context.]\n",
            tail_start - head_end
        );
        result.replace_range(head_end..tail_start, &note);
    }
}

fn remove_results(turn: &mut Turn) {
    for result in &mut turn.tool_results {
        if result.len() > SMALL_RESULT_BYTES {
            REMOVED_RESULT.clone_into(result);
        }
    }
}

/// Removes the oldest turns until the others have at most `max_bytes`.
fn remove_oldest_turns(conversation: &mut Conversation, max_bytes: usize) {
    conversation.pin_steering_messages();
    let mut remaining_bytes: usize = conversation.turns.iter().map(Turn::count_bytes).sum();
    while remaining_bytes > max_bytes {
        let turn = conversation.turns.remove(0);
        remaining_bytes -= turn.count_bytes();
        conversation.removed_turn_count += 1;
        for call in turn.reply.tool_calls {
            let line = format!("{} {}", call.fn_name, call.fn_arguments);
            conversation
                .removed_calls
                .push(text::truncate_line(&line, MAX_CALL_LINE_CHARS));
        }
    }
}

/// Removes the first of `lines` until the others have at most `max_bytes`.
fn retain_latest_lines(lines: &mut Vec<String>, max_bytes: usize) {
    let mut remaining_bytes: usize = lines.iter().map(String::len).sum();
    while remaining_bytes > max_bytes {
        remaining_bytes -= lines.remove(0).len();
    }
}

#[cfg(test)]
mod tests {
    use genai::chat::ToolCall;
    use serde_json::json;

    use super::*;
    use crate::agent::http::conversation::Reply;

    fn push_call(conversation: &mut Conversation, path: &str, content: &str, result: &str) {
        let call = ToolCall {
            call_id: path.to_owned(),
            fn_name: "write_file".to_owned(),
            fn_arguments: json!({ "path": path, "content": content }),
            thought_signatures: None,
        };
        let reply = Reply {
            tool_calls: vec![call],
            ..Reply::default()
        };
        conversation.push_turn(reply, vec![result.to_owned()]);
    }

    #[test]
    fn old_results_are_removed_before_turns() {
        let mut conversation = Conversation::new("Task.");
        let result = "x".repeat(1000);
        for index in 0..10 {
            push_call(&mut conversation, &index.to_string(), "", &result);
        }
        compact_conversation(&mut conversation, 5000);
        let is_retained = |turn: &Turn| turn.tool_results[0] == result;
        let retained: Vec<bool> = conversation.turns.iter().map(is_retained).collect();
        assert_eq!(retained, [vec![false; 8], vec![true; 2]].concat());
        assert_eq!(conversation.build_first_message(), "Task.");
    }

    #[test]
    fn removed_turns_leave_their_calls_and_steering_messages() {
        let mut conversation = Conversation::new("Task.");
        push_call(&mut conversation, "first", &"x".repeat(3000), "Done.");
        conversation.push_steering_message("Use tabs.".to_owned());
        push_call(&mut conversation, "second", "", "Done.");
        compact_conversation(&mut conversation, 2000);
        let first_message = conversation.build_first_message();
        assert!(first_message.starts_with("Task.\n\nUse tabs.\n\n[Your first 1 turns"));
        assert!(first_message.contains(r#"write_file {"path":"first""#));
        assert_eq!(conversation.turns.len(), 1);
    }

    #[test]
    fn every_target_is_met_without_splitting_a_character() {
        for target_bytes in (0..9000).step_by(101) {
            let mut conversation = Conversation::new("Task.");
            push_call(&mut conversation, "a", &"设".repeat(500), "Done.");
            push_call(&mut conversation, "b", "", &"计".repeat(3000));
            compact_conversation(&mut conversation, target_bytes);
            assert!(conversation.count_history_bytes() <= target_bytes);
        }
    }
}
