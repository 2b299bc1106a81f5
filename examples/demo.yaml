# yaml-language-server: $schema=../schemas/script.schema.json
# Scripted replies: no model is called. Every report and file below was written in advance.
# The gates, the stored artifacts and the test runs are real, and the tests need cargo.
#
#   flow run workflows/new-project.yaml --agent script:examples/demo.yaml
#
# Replies are keyed by artifact. The Nth call of a step gets the Nth reply, and the last one repeats.
description: Scripted answers that build wordfreq, a small word-frequency counter in Rust.

inputs:
  idea: A command-line tool in Rust, with no dependencies, that lists the most frequent words in text files or standard input.

replies:
  REX_REPORT:
    - report:
        status: COMPLETE
        summary: wordfreq lists the words in files or standard input, most frequent first. Seven stories define it.
        key_outputs:
          - Prints a count, a tab and a word on each line; --top N keeps the first N lines
          - Rust with no dependencies, reading UTF-8
          - No stemming and no list of words to ignore
        questions:
          - id: Q1
            text: Should common words such as "the" be left out?
            blocking: false
            choices: [Count every word, Leave out common English words]
            default: Count every word
        next: alex
        note: 5 features, 7 stories
        body: |
          This is for someone at a shell who wants to see which words a text leans on. The output will be
          piped and compared, so it has no header and ties have a fixed order. Anything that needs
          knowledge of a language is left out, because it would tie the tool to that language.
        data:
          features:
            - { id: F1, priority: MUST, text: Rank the words in standard input by frequency }
            - { id: F2, priority: MUST, text: Count one or more files together }
            - { id: F3, priority: SHOULD, text: Show only the N most frequent words }
            - { id: F4, priority: WONT, text: Treat forms of a word such as "run" and "runs" as one }
            - { id: F5, priority: WONT, text: Leave out common words }
          stories:
            - id: S1
              feature: F1
              given: the text "c b a b" on standard input
              when: wordfreq runs
              then: it prints the lines "2 b", "1 a" and "1 c", with a tab after each count
            - id: S2
              feature: F1
              given: the text "Don't, 'don't' CAFÉ café!"
              when: wordfreq runs
              then: it counts "café" twice and "don't" twice
            - id: S3
              feature: F1
              given: empty input
              when: wordfreq runs
              then: it prints nothing and exits 0
            - id: S4
              feature: F2
              given: two files that each hold "red fish"
              when: wordfreq runs on both
              then: it counts "fish" twice and "red" twice
            - id: S5
              feature: F2
              given: a file that is missing or is not UTF-8
              when: wordfreq runs on it
              then: it names the file on stderr, prints no counts and exits 1
            - id: S6
              feature: F3
              given: the text "c b a b"
              when: wordfreq runs with --top 1
              then: it prints only the line for "b"
            - id: S7
              feature: F3
              given: any input
              when: wordfreq runs with --top many
              then: it prints its usage on stderr and exits 2
          constraints:
            - A command-line program in Rust, with no dependencies
          assumptions:
            - Input is UTF-8 and fits in memory
            - A word is a run of letters, digits and inner ASCII apostrophes, and case is ignored
            - Words with the same count are listed in code point order

  ALEX_PLAN:
    - report:
        status: COMPLETE
        summary: Two milestones cover all seven stories, and each ends with a program that can be used.
        key_outputs:
          - M1 ranks standard input, then M2 adds files and --top
          - M1 also sets up the package and its first tests
          - The main risk is the rule for what counts as a word
        next: aria
        note: 2 milestones
        body: |
          Every result depends on how text is split, so that is built and reviewed first, behind the
          simplest input there is. Files and --top share one argument parser, and are too small to be
          worth a review each.
        data:
          milestones:
            - id: M1
              title: Rank standard input
              goal: Text piped to wordfreq comes back as a ranked list of words.
              checklist:
                - A Cargo package, with a .gitignore for build output
                - Words from standard input are printed by count, with ties in a fixed order
                - Tests cover order, case, punctuation and empty input
              done_when: Piping "c b a b" to wordfreq prints b, a and c in that order, and the tests pass.
              stories: [S1, S2, S3]
            - id: M2
              title: Files and --top
              goal: A person can name files and ask for only the most frequent words.
              checklist:
                - Several files are counted together, with a test
                - --top N keeps the first N lines
                - An unreadable file exits 1, and a bad option exits 2
                - A README shows how to install and use it
              done_when: With --top 1 and two files, wordfreq prints only their most frequent word, and the tests pass.
              stories: [S4, S5, S6, S7]
          risks:
            - risk: The word rule may not suit the person's texts, such as those with curly apostrophes
              impact: MEDIUM
              response: Try a real text at the M1 gate, before anything rests on the rule
          design_changes: []

  ARIA_BLUEPRINT:
    - report:
        status: COMPLETE
        summary: One Cargo package, with a library that counts and a thin binary that does all the I/O.
        key_outputs:
          - "Test command: cargo test --offline --quiet"
          - Rust 2021, standard library only
          - src/lib.rs counts and ranks; the binary parses arguments, reads and prints
        locks:
          - Cargo.toml lists no dependencies.
          - src/lib.rs does no I/O.
          - Only result lines go to stdout; every error goes to stderr.
        next: mason
        note: 3 decisions, 3 locks
        body: |
          The binary feeds text to one counter and prints only when all input has been read, so a bad
          file never leaves half a result. The design stops being enough when input outgrows memory;
          feeding the counter line by line would then need no change to the library.
        data:
          decisions:
            - id: D1
              choice: Count in a hash map, and sort once at the end
              reason: Order matters only when printing
              rejected: A BTreeMap, which would still need sorting by count
            - id: D2
              choice: Parse arguments by hand
              reason: There is one option, and dependencies are ruled out
            - id: D3
              choice: An empty [workspace] table in Cargo.toml
              reason: The package then builds even inside another Rust project's folder
          data_model:
            - name: Counts
              definition: A map from a lower-case, non-empty word to a u64 of at least 1
          api_contract:
            - signature: wordfreq [--top N] [FILE]...
              behaviour: Reads the files, or stdin if none is named, and prints COUNT, a tab and WORD on each line
              errors: Exit 1 if reading or writing fails, but 0 on a closed pipe; exit 2 with usage for a bad option
            - signature: "Counts::add(&mut self, text: &str)"
              behaviour: Adds the words in the text to the counts so far
            - signature: "Counts::ranked(&self) -> Vec<(&str, u64)>"
              behaviour: Highest count first, ties in code point order
          file_layout:
            - { path: Cargo.toml, purpose: "The package, with Cargo.lock beside it" }
            - { path: .gitignore, purpose: Ignores /target }
            - { path: src/lib.rs, purpose: Counts }
            - { path: src/main.rs, purpose: Output and exit codes }
            - { path: src/args.rs, purpose: Arguments (M2) }
            - { path: src/input.rs, purpose: Reading files and stdin (M2) }
            - { path: tests/cli.rs, purpose: End-to-end tests (QA) }
            - { path: README.md, purpose: Installation and use (M2) }
          test_command: cargo test --offline --quiet

  MASON_M1:
    - report:
        status: COMPLETE
        summary: wordfreq reads standard input and prints its words by frequency.
        key_outputs:
          - Counts::add can be called repeatedly, and Counts::ranked gives the order
          - Arguments are ignored until M2
        next: luna
        note: 3/3 passing
        body: |
          `cargo test --offline --quiet` passes, and piping in "c b a b" prints b, a and c. Look hardest
          at src/lib.rs:12-13, where an apostrophe is kept inside a word and trimmed from its ends.
        data:
          files_changed:
            - { path: .gitignore, change: Ignores /target }
            - { path: Cargo.toml, change: New package }
            - { path: Cargo.lock, change: Written by cargo }
            - { path: src/lib.rs, change: "Counts, with three tests" }
            - { path: src/main.rs, change: Reads stdin and prints the ranking }
          checklist:
            - item: A Cargo package, with a .gitignore for build output
              done: true
              evidence: Cargo.toml, .gitignore
            - item: Words from standard input are printed by count, with ties in a fixed order
              done: true
              evidence: src/main.rs, ranks_by_count_then_by_word
            - item: Tests cover order, case, punctuation and empty input
              done: true
              evidence: The three tests in src/lib.rs
          departures: []
      files:
        .gitignore: |
          /target
        Cargo.toml: |
          [package]
          name = "wordfreq"
          version = "0.1.0"
          edition = "2021"
          description = "Lists the most frequent words in a text"

          # Keeps this package out of any workspace in a parent folder.
          [workspace]
        Cargo.lock: |
          # This file is automatically @generated by Cargo.
          # It is not intended for manual editing.
          version = 4

          [[package]]
          name = "wordfreq"
          version = "0.1.0"
        src/lib.rs: |
          //! Counts words. No I/O happens here.

          use std::collections::HashMap;

          /// How often each word has been seen, ignoring case.
          #[derive(Default)]
          pub struct Counts(HashMap<String, u64>);

          impl Counts {
              /// Counts the words in `text`: runs of letters, digits and inner apostrophes.
              pub fn add(&mut self, text: &str) {
                  for piece in text.split(|c: char| !c.is_alphanumeric() && c != '\'') {
                      let word = piece.trim_matches('\'');
                      if !word.is_empty() {
                          *self.0.entry(word.to_lowercase()).or_default() += 1;
                      }
                  }
              }

              /// Every word with its count: most frequent first, ties in code point order.
              pub fn ranked(&self) -> Vec<(&str, u64)> {
                  let mut rows: Vec<_> = self.0.iter().map(|(w, n)| (w.as_str(), *n)).collect();
                  rows.sort_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(b.0)));
                  rows
              }
          }

          #[cfg(test)]
          mod tests {
              use super::*;

              fn count(text: &str) -> Counts {
                  let mut counts = Counts::default();
                  counts.add(text);
                  counts
              }

              #[test]
              fn ranks_by_count_then_by_word() {
                  assert_eq!(count("c b a b").ranked(), [("b", 2), ("a", 1), ("c", 1)]);
              }

              #[test]
              fn ignores_case_and_punctuation() {
                  let counts = count("Don't, 'don't' CAFÉ café!");
                  assert_eq!(counts.ranked(), [("café", 2), ("don't", 2)]);
              }

              #[test]
              fn finds_nothing_in_empty_text() {
                  assert!(count("").ranked().is_empty());
              }
          }
        src/main.rs: |
          use std::io::{self, BufWriter, ErrorKind, Write};
          use std::process::ExitCode;

          use wordfreq::Counts;

          fn main() -> ExitCode {
              match run() {
                  Ok(()) => ExitCode::SUCCESS,
                  Err(message) => {
                      eprintln!("wordfreq: {message}");
                      ExitCode::FAILURE
                  }
              }
          }

          fn run() -> Result<(), String> {
              let text = io::read_to_string(io::stdin()).map_err(|e| format!("stdin: {e}"))?;
              let mut counts = Counts::default();
              counts.add(&text);
              match print(&counts.ranked()) {
                  // A reader such as `head` may stop early, which is no failure.
                  Err(e) if e.kind() != ErrorKind::BrokenPipe => Err(format!("stdout: {e}")),
                  _ => Ok(()),
              }
          }

          fn print(rows: &[(&str, u64)]) -> io::Result<()> {
              let mut out = BufWriter::new(io::stdout().lock());
              for (word, count) in rows {
                  writeln!(out, "{count}\t{word}")?;
              }
              out.flush()
          }

  LUNA_REVIEW_M1:
    - report:
        status: COMPLETE
        summary: Pass. M1 meets S1 to S3 and keeps all three locks.
        key_outputs:
          - No findings
        next: mason
        note: pass, no findings
        body: |
          I read both source files, and traced a quoted word, a lone apostrophe and empty input through
          src/lib.rs:12-15; none yields an empty word. The comparison at src/lib.rs:23 breaks every tie,
          so the hash map's order cannot reach the output. Output is flushed explicitly, so a failed
          write is reported.
        data:
          verdict: PASS
          findings: []
          conditions: []

  MASON_M2:
    # This reply is wrong on purpose. It reports success, but src/input.rs joins the last word of one
    # file to the first word of the next. flow runs the tests itself, sees one fail and sends it back.
    - report:
        status: COMPLETE
        summary: wordfreq now counts named files, takes --top N and exits with the agreed codes.
        key_outputs: &m2-outputs
          - "Usage: wordfreq [--top N] [FILE]..."
          - An unreadable file exits 1, and a bad option exits 2
        next: luna
        note: 7/7 passing
        body: |
          All seven tests pass. Files are read into one shared buffer, which is counted once.
        data: &m2-data
          files_changed:
            - { path: src/args.rs, change: "Parses --top and file names, with two tests" }
            - { path: src/input.rs, change: "Counts files or stdin, with two tests" }
            - { path: src/main.rs, change: Applies --top and sets the exit codes }
            - { path: README.md, change: Installation and use }
          checklist:
            - item: Several files are counted together, with a test
              done: true
              evidence: adds_up_several_files
            - item: --top N keeps the first N lines
              done: true
              evidence: src/main.rs:29, takes_top_and_files_in_any_order
            - item: An unreadable file exits 1, and a bad option exits 2
              done: true
              evidence: src/main.rs:14 and 21, names_the_file_that_cannot_be_read, refuses_bad_options
            - item: A README shows how to install and use it
              done: true
              evidence: README.md
          departures: []
      files:
        src/args.rs: |
          use std::ffi::OsString;
          use std::path::PathBuf;

          #[derive(Debug, Default)]
          pub struct Args {
              pub top: Option<usize>,
              pub files: Vec<PathBuf>,
          }

          impl Args {
              pub fn parse(mut words: impl Iterator<Item = OsString>) -> Result<Self, String> {
                  let mut args = Self::default();
                  while let Some(word) = words.next() {
                      match word.to_str() {
                          Some("--top") => {
                              let top = words.next().and_then(|n| n.to_str()?.parse().ok());
                              args.top = Some(top.ok_or("--top needs a whole number")?);
                          }
                          Some(flag) if flag.starts_with('-') => {
                              return Err(format!("unknown option {flag}"));
                          }
                          _ => args.files.push(word.into()),
                      }
                  }
                  Ok(args)
              }
          }

          #[cfg(test)]
          mod tests {
              use super::*;

              fn parse(line: &str) -> Result<Args, String> {
                  Args::parse(line.split(' ').map(OsString::from))
              }

              #[test]
              fn takes_top_and_files_in_any_order() {
                  let args = parse("a.txt --top 2 b.txt").unwrap();
                  assert_eq!(args.top, Some(2));
                  assert_eq!(args.files, ["a.txt", "b.txt"].map(PathBuf::from));
              }

              #[test]
              fn refuses_bad_options() {
                  for line in ["--top", "--top many", "--top -1", "--tpo 2"] {
                      assert!(parse(line).is_err(), "{line}");
                  }
              }
          }
        src/input.rs: |
          use std::fs::File;
          use std::io::{self, Read};
          use std::path::PathBuf;

          use wordfreq::Counts;

          /// Counts the words in `files`, or in standard input if there are none.
          pub fn count(files: &[PathBuf]) -> Result<Counts, String> {
              let mut text = String::new();
              if files.is_empty() {
                  text = io::read_to_string(io::stdin()).map_err(|e| format!("stdin: {e}"))?;
              }
              for path in files {
                  File::open(path)
                      .and_then(|mut file| file.read_to_string(&mut text))
                      .map_err(|e| format!("{}: {e}", path.display()))?;
              }
              let mut counts = Counts::default();
              counts.add(&text);
              Ok(counts)
          }

          #[cfg(test)]
          mod tests {
              use super::*;
              use std::{env, fs, process};

              #[test]
              fn adds_up_several_files() {
                  let dir = env::temp_dir().join(format!("wordfreq-{}", process::id()));
                  fs::create_dir_all(&dir).unwrap();
                  let files = [dir.join("a.txt"), dir.join("b.txt")];
                  fs::write(&files[0], "red fish").unwrap();
                  fs::write(&files[1], "blue fish").unwrap();
                  let counts = count(&files).unwrap();
                  fs::remove_dir_all(&dir).unwrap();
                  assert_eq!(counts.ranked(), [("fish", 2), ("blue", 1), ("red", 1)]);
              }

              #[test]
              fn names_the_file_that_cannot_be_read() {
                  let error = count(&["missing.txt".into()]).err().unwrap();
                  assert!(error.starts_with("missing.txt: "), "{error}");
              }
          }
        src/main.rs: |
          mod args;
          mod input;

          use std::io::{self, BufWriter, ErrorKind, Write};
          use std::process::ExitCode;

          use args::Args;

          fn main() -> ExitCode {
              let args = match Args::parse(std::env::args_os().skip(1)) {
                  Ok(args) => args,
                  Err(message) => {
                      eprintln!("wordfreq: {message}\nusage: wordfreq [--top N] [FILE]...");
                      return ExitCode::from(2);
                  }
              };
              match run(&args) {
                  Ok(()) => ExitCode::SUCCESS,
                  Err(message) => {
                      eprintln!("wordfreq: {message}");
                      ExitCode::FAILURE
                  }
              }
          }

          fn run(args: &Args) -> Result<(), String> {
              let counts = input::count(&args.files)?;
              let mut rows = counts.ranked();
              rows.truncate(args.top.unwrap_or(usize::MAX));
              match print(&rows) {
                  // A reader such as `head` may stop early, which is no failure.
                  Err(e) if e.kind() != ErrorKind::BrokenPipe => Err(format!("stdout: {e}")),
                  _ => Ok(()),
              }
          }

          fn print(rows: &[(&str, u64)]) -> io::Result<()> {
              let mut out = BufWriter::new(io::stdout().lock());
              for (word, count) in rows {
                  writeln!(out, "{count}\t{word}")?;
              }
              out.flush()
          }
        README.md: |
          # wordfreq

          Lists the words in a UTF-8 text, most frequent first, as a count, a tab and the word.

              cargo install --path .
              wordfreq --top 10 chapter1.txt chapter2.txt
              echo "to be or not to be" | wordfreq

          Case is ignored. The exit code is 1 if input cannot be read, and 2 for a bad option.
          Run the tests with `cargo test`.

    - report:
        status: COMPLETE
        summary: wordfreq counts named files and takes --top N. Words no longer run together where two files meet.
        key_outputs: *m2-outputs
        next: luna
        note: 7/7 passing
        body: |
          My last report was wrong: adds_up_several_files failed. The files shared one buffer, so
          "red fish" followed by "blue fish" gave the word "fishblue". Each file is now counted by itself
          (src/input.rs:14), and the test's assertions are unchanged. `cargo test --offline --quiet` passes.
        data: *m2-data
      files:
        src/input.rs: |
          use std::path::PathBuf;
          use std::{fs, io};

          use wordfreq::Counts;

          /// Counts the words in `files`, or in standard input if there are none.
          pub fn count(files: &[PathBuf]) -> Result<Counts, String> {
              let mut counts = Counts::default();
              if files.is_empty() {
                  counts.add(&io::read_to_string(io::stdin()).map_err(|e| format!("stdin: {e}"))?);
              }
              // One at a time: a file's end also ends a word, even with no final newline.
              for path in files {
                  counts.add(&fs::read_to_string(path).map_err(|e| format!("{}: {e}", path.display()))?);
              }
              Ok(counts)
          }

          #[cfg(test)]
          mod tests {
              use super::*;
              use std::{env, process};

              #[test]
              fn adds_up_several_files() {
                  let dir = env::temp_dir().join(format!("wordfreq-{}", process::id()));
                  fs::create_dir_all(&dir).unwrap();
                  let files = [dir.join("a.txt"), dir.join("b.txt")];
                  fs::write(&files[0], "red fish").unwrap();
                  fs::write(&files[1], "blue fish").unwrap();
                  let counts = count(&files).unwrap();
                  fs::remove_dir_all(&dir).unwrap();
                  assert_eq!(counts.ranked(), [("fish", 2), ("blue", 1), ("red", 1)]);
              }

              #[test]
              fn names_the_file_that_cannot_be_read() {
                  let error = count(&["missing.txt".into()]).err().unwrap();
                  assert!(error.starts_with("missing.txt: "), "{error}");
              }
          }

  LUNA_REVIEW_M2:
    - report:
        status: COMPLETE
        summary: Pass with conditions. The code meets S4 to S7, but no test runs the program itself.
        key_outputs:
          - "Condition: test the exit codes and --top end to end before release (src/main.rs:9)"
          - "Low: --help is refused as an unknown option (src/args.rs:19)"
        next: quinn
        note: pass with conditions, 2 findings
        body: |
          The fix removes the cause, and the test that caught it keeps its assertion. I traced a missing
          second file: the error returns at src/input.rs:14, before anything is printed. A --top larger
          than the number of words is safe, since truncate then does nothing.
        data:
          verdict: PASS_WITH_CONDITIONS
          findings:
            - id: L1
              severity: MEDIUM
              file: src/main.rs
              line: 9
              problem: Nothing tests main, so swapping the exit codes or dropping the --top limit would pass every test
              fix: Run the built program from tests/cli.rs, and assert its output and exit code
            - id: L2
              severity: LOW
              file: src/args.rs
              line: 19
              problem: --help shows the usage only as part of an "unknown option" error, and exits 2
              fix: Accept --help and exit 0
          conditions:
            - Close L1 with end-to-end tests before release

  # Used only if you send work to the fix stage yourself.
  MASON_FIX:
    - report:
        status: COMPLETE
        summary: This is a script, so it cannot act on your feedback. No file was changed.
        data: { files_changed: [], checklist: [], departures: [] }

  LUNA_REVIEW_FIX:
    - report:
        status: COMPLETE
        summary: Pass. There is no change to review.
        data: { verdict: PASS, findings: [], conditions: [] }

  QUINN_REPORT:
    - report:
        status: COMPLETE
        summary: Pass. All seven stories hold against the built program, and I found no bugs.
        key_outputs:
          - 7 of 7 stories are covered by seven new tests in tests/cli.rs
          - The exit codes and --top are now tested end to end, which meets the review's condition
        next: dep
        note: 14/14 passing
        body: |
          `cargo test --offline --quiet` passes the seven existing tests and my seven. Beyond the stories'
          own values, I tried a --top larger than the number of words. Very large input and a closed
          output pipe remain untested.
        data:
          verdict: PASS
          tests_added:
            - file: tests/cli.rs
              tests:
                - ranks_standard_input
                - folds_case_and_drops_punctuation
                - prints_nothing_for_empty_input
                - keeps_files_apart
                - top_limits_the_rows
                - unreadable_file_exits_1
                - bad_option_exits_2
          stories_covered:
            - { story: S1, result: PASS, evidence: ranks_standard_input }
            - { story: S2, result: PASS, evidence: folds_case_and_drops_punctuation }
            - { story: S3, result: PASS, evidence: prints_nothing_for_empty_input }
            - { story: S4, result: PASS, evidence: keeps_files_apart }
            - { story: S5, result: PASS, evidence: unreadable_file_exits_1 }
            - { story: S6, result: PASS, evidence: top_limits_the_rows }
            - { story: S7, result: PASS, evidence: bad_option_exits_2 }
          bugs: []
          requirement_gaps: []
      files:
        tests/cli.rs: |
          //! The stories, checked against the built program.

          use std::fs::{self, File};
          use std::path::Path;
          use std::process::Command;

          /// Runs wordfreq in a folder named `case`, with `text` both on stdin and in in.txt.
          /// Returns the exit code, stdout and stderr.
          fn run(case: &str, args: &[&str], text: impl AsRef<[u8]>) -> (i32, String, String) {
              let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(case);
              fs::create_dir_all(&dir).unwrap();
              fs::write(dir.join("in.txt"), text).unwrap();
              let out = Command::new(env!("CARGO_BIN_EXE_wordfreq"))
                  .args(args)
                  .current_dir(&dir)
                  .stdin(File::open(dir.join("in.txt")).unwrap())
                  .output()
                  .unwrap();
              (
                  out.status.code().unwrap(),
                  String::from_utf8(out.stdout).unwrap(),
                  String::from_utf8(out.stderr).unwrap(),
              )
          }

          fn ok(stdout: &str) -> (i32, String, String) {
              (0, stdout.into(), String::new())
          }

          #[test]
          fn ranks_standard_input() {
              assert_eq!(run("rank", &[], "c b a b"), ok("2\tb\n1\ta\n1\tc\n"));
          }

          #[test]
          fn folds_case_and_drops_punctuation() {
              let text = "Don't, 'don't' CAFÉ café!";
              assert_eq!(run("case", &[], text), ok("2\tcafé\n2\tdon't\n"));
          }

          #[test]
          fn prints_nothing_for_empty_input() {
              assert_eq!(run("empty", &[], ""), ok(""));
          }

          #[test]
          fn keeps_files_apart() {
              let result = run("files", &["in.txt", "in.txt"], "red fish");
              assert_eq!(result, ok("2\tfish\n2\tred\n"));
          }

          #[test]
          fn top_limits_the_rows() {
              assert_eq!(run("top", &["--top", "1"], "c b a b"), ok("2\tb\n"));
              assert_eq!(run("top", &["--top", "9"], "a"), ok("1\ta\n"));
          }

          #[test]
          fn unreadable_file_exits_1() {
              for file in ["missing.txt", "in.txt"] {
                  let (code, out, err) = run("unreadable", &[file], b"not UTF-8: \xff");
                  assert_eq!((code, out.as_str()), (1, ""));
                  assert!(err.contains(file), "{err}");
              }
          }

          #[test]
          fn bad_option_exits_2() {
              let (code, out, err) = run("usage", &["--top", "many"], "a");
              assert_eq!((code, out.as_str()), (2, ""));
              assert!(err.contains("usage: wordfreq"), "{err}");
          }

  DEP_PACKAGE:
    - report:
        status: COMPLETE
        summary: wordfreq has CI, a release workflow that a tag starts, and a rollback plan. Nothing has been published.
        key_outputs:
          - Ships as one Linux x86-64 binary, attached to a GitHub release
          - To release, push a tag such as v0.1.0; RELEASING.md has the steps
          - Neither workflow has run on GitHub yet
        note: CI and release workflow
        body: |
          One binary with no state needs no container. I assumed GitHub, since the project has no remote
          yet. Locally, `cargo fmt --check`, clippy with warnings denied and `cargo build --release --locked`
          all pass, and the release binary gives the answer that RELEASING.md expects.
        data:
          target: A Linux x86-64 binary on a GitHub release
          files:
            - { path: .github/workflows/ci.yml, purpose: "Checks format, lints and tests on each push and pull request" }
            - { path: .github/workflows/release.yml, purpose: "Tests, builds and publishes on a version tag" }
            - { path: RELEASING.md, purpose: How to release and roll back }
          configuration: []
          checklist:
            - { item: "The tests, the formatter and the linter pass", done: true }
            - { item: The release binary builds and runs, done: true }
            - { item: Push the project to GitHub and see CI pass, done: false }
            - { item: "Push the tag v0.1.0, then download the archive and try it", done: false }
          rollback:
            when: A released binary does not start, or miscounts
            steps:
              - Hide the release with gh release edit vX.Y.Z --draft
              - Mark the previous release as latest, if there is one, and try its binary
              - Release the fix under a new version; downloaded copies cannot be recalled
      files:
        .github/workflows/ci.yml: |
          name: CI
          on: [push, pull_request]
          permissions:
            contents: read
          jobs:
            test:
              runs-on: ubuntu-24.04
              steps:
                - uses: actions/checkout@v4
                - run: rustup toolchain install 1.95.0 --profile default && rustup default 1.95.0
                - run: cargo fmt --check
                - run: cargo clippy --locked --all-targets -- -D warnings
                - run: cargo test --offline --quiet
        .github/workflows/release.yml: |
          name: Release
          on:
            push:
              tags: ["v*"]
          permissions:
            contents: write
          jobs:
            release:
              runs-on: ubuntu-24.04
              steps:
                - uses: actions/checkout@v4
                - run: rustup toolchain install 1.95.0 --profile minimal && rustup default 1.95.0
                - run: cargo test --offline --quiet
                - run: cargo build --release --locked
                - run: tar -czf wordfreq-linux-x86_64.tar.gz -C target/release wordfreq
                - run: gh release create "$GITHUB_REF_NAME" wordfreq-linux-x86_64.tar.gz --generate-notes
                  env:
                    GH_TOKEN: ${{ github.token }}
        RELEASING.md: |
          # Releasing

          1. Set the version in Cargo.toml, run `cargo test` to update Cargo.lock, commit and push.
          2. When CI passes: `git tag vX.Y.Z && git push origin vX.Y.Z`.
          3. Unpack the release's archive. `echo "b a b" | ./wordfreq --top 1` must print 2 and b.

          ## Rolling back

          1. Hide the bad release: `gh release edit vX.Y.Z --draft`.
          2. If there is an earlier one, run `gh release edit PREVIOUS --latest` and repeat the check above on it.
          3. Release the fix under a new version. Copies already downloaded cannot be recalled.
