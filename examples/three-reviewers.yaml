# yaml-language-server: $schema=../schemas/workflow.schema.json
name: three-reviewers
description: Three reviewers read a branch at once. You are asked only if they disagree, and a block exits 1.

inputs:
  base:
    type: string
    description: The branch or commit that the change will be merged into
    default: main

roles:
  correctness:
    prompt: |
      You review code for correctness. Read the callers and the tests of whatever changed. Walk through the empty
      case, the boundaries, each error path, and what happens on a retry or with two callers at once. For each
      finding, give the input that goes wrong.
  security:
    prompt: |
      You review code for security. Follow untrusted data from where it enters to each query, shell, path, template
      and log. Check that every new entry point authorises its caller, and that no secret leaks. For each finding,
      say what an attacker controls and what they gain.
  operations:
    prompt: |
      You review code as the engineer who will be paged for it. Look for unbounded work, calls with no timeout,
      swallowed errors, and changes to stored data or interfaces that break a rolling deploy or a rollback. For each
      finding, say how it would show in production.

x-review: &review
  needs: [diff]
  after: [empty]
  task: |
    Review the change in {{ steps.diff.file }}

    Give BLOCK if it must not be merged as it is, and otherwise PASS. Taste, and faults that the change did not bring,
    are no reason to block. Give your main reason in the summary, and each finding in the body with its file and line.
  output:
    type: object
    required: [verdict]
    properties:
      verdict: { enum: [PASS, BLOCK] }
  approve: false

steps:
  diff:
    run: [git, diff, --no-color, "{{ inputs.base }}...HEAD", --]

  empty:
    needs: [diff]
    if: steps.diff.output == ""
    fail: This branch has no committed changes since {{ inputs.base }}.

  # The reviews are independent, so they run concurrently and no reviewer sees another's verdict.
  correctness: { <<: *review, role: correctness }
  security: { <<: *review, role: security }
  operations: { <<: *review, role: operations }

  decide:
    needs: [correctness, security, operations]
    if: >-
      [steps.correctness, steps.security, steps.operations] | map(attribute="data.verdict") | unique | list | length > 1
    ask: |
      The reviewers disagree.
      {% for review in [steps.correctness, steps.security, steps.operations] %}
      - {{ review.label }} says {{ review.data.verdict }}: {{ review.summary }}
      {% endfor %}
      What is your verdict?
    choices: [PASS, BLOCK]

  blocked:
    needs: [decide]
    # If the user was not asked, the three verdicts are equal, so any one of them is the result.
    if: (steps.correctness.data.verdict if steps.decide.skipped else steps.decide.answer) == "BLOCK"
    fail: The change is blocked. `flow show` prints CORRECTNESS, SECURITY and OPERATIONS.

outputs:
  passed_by: "{{ 'reviewers' if steps.decide.skipped else 'person' }}"
