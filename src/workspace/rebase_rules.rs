//! The translation of a directory's ignore rules into equivalent rules for one of its descendants.
//!
//! It is needed where git cannot read the original files: in a copy of a monorepo's subdirectory.

use std::path::Path;

/// Returns rules that mean in the directory `relative_path` what `rules` mean in its ancestor.
pub(super) fn rebase_rules(rules: &str, relative_path: &Path) -> String {
    let relative_path = relative_path.to_string_lossy();
    let components: Vec<&str> = relative_path.split_terminator('/').collect();
    let mut rebased_rules = String::new();
    for rule in rules.lines().filter(|line| !line.starts_with('#')) {
        let (negation, pattern) = rule.split_at(usize::from(rule.starts_with('!')));
        // A pattern with no slash before its end matches at any depth.
        if components.is_empty() || !pattern.trim_end().trim_end_matches('/').contains('/') {
            rebased_rules.extend([rule, "\n"]);
            continue;
        }
        let segments: Vec<&str> = pattern.trim_start_matches('/').split('/').collect();
        for remainder in list_remainders(&segments, &components) {
            rebased_rules.extend([negation, "/", &remainder, "\n"]);
        }
    }
    rebased_rules
}

/// Returns each non-empty pattern that can remain of `segments` after matching `components`.
fn list_remainders(segments: &[&str], components: &[&str]) -> Vec<String> {
    match (segments, components) {
        ([] | [""], _) => Vec::new(),
        (_, []) => vec![segments.join("/")],
        (["**", later_segments @ ..], [_, later_components @ ..]) => {
            let mut remainders = list_remainders(later_segments, components);
            remainders.extend(list_remainders(segments, later_components));
            remainders
        }
        ([segment, later_segments @ ..], [component, later_components @ ..]) => {
            let unescaped = segment.replace("\\ ", " ").replace("[^", "[!");
            if glob::Pattern::new(&unescaped).is_ok_and(|pattern| pattern.matches(component)) {
                list_remainders(later_segments, later_components)
            } else {
                Vec::new()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rebases_anchored_rules_and_keeps_unanchored_ones() {
        let cases = [
            ("*.log", "*.log\n"),
            ("build/", "build/\n"),
            ("/build", ""),
            ("svc/api/.env", "/.env\n"),
            ("!/svc/*/out/", "!/out/\n"),
            ("svc/web/.env", ""),
            ("svc/api/", ""),
            ("**/api/tmp", "/tmp\n/**/api/tmp\n"),
        ];
        for (rule, expected) in cases {
            assert_eq!(rebase_rules(rule, Path::new("svc/api")), expected, "{rule}");
        }
    }
}
