# yaml-language-server: $schema=../schemas/workflow.schema.json
name: fix-issue
description: Take a bug report to a reviewed patch, with a test that flow sees fail and then pass.

inputs:
  issue:
    type: string
    description: The bug report
  test_command:
    type: string
    description: The command that runs the tests. Left empty, it is the project's
    default: ""

roles:
  tester:
    access: write
    prompt: |
      You turn bug reports into regression tests. Find the smallest input that shows the bug, and add one test beside
      the project's own, through the public interface. Assert the correct behaviour, so that the test fails on that
      assertion today and passes once the bug is gone. Use no clock, network or chance. Do not fix the bug.
      If the report is too thin to reproduce, ask a blocking question. Do not guess.
  fixer:
    access: write
    prompt: |
      You debug. Read the failure, and trace the wrong value back to where it first goes wrong. Mend it there with the
      smallest sound change, and look for the same mistake in sibling code. Do not refactor on the way, special-case
      the test's input, or weaken any test.
  reviewer:
    prompt: |
      You review bug fixes. Read both patches and the callers of what changed. Did the test fail for the reported
      reason, and not on a typo or a missing import? Is it still as strict? Does the fix remove the cause, also for
      neighbouring inputs? Block only for a defect that you can show with a file, a line and an input, never for taste.

x-tests: &tests
  run: { script: inputs.test_command or project.test_command }
  timeout: 30m

steps:
  # The suite must pass first, so that a later failure can be attributed to the new test.
  baseline: *tests

  reproduce:
    role: tester
    after: [baseline]
    task: |
      Add a test that fails because of this bug. If it comes back to you with exit code 0, it missed the bug.

      {{ inputs.issue | fenced }}
    output:
      type: object
      required: [test, expected, actual]
      properties:
        test: { type: string, description: The test's file and name }
        expected: { type: string }
        actual: { type: string }
    approve: false

  # Not a `check`: a check would run again on the fixed code, where the test passes.
  red:
    <<: *tests
    needs: [reproduce]
    must_fail: true
    rework: { step: reproduce, if: failed, max: 2 }

  fix:
    role: fixer
    needs: [reproduce, red]
    task: |
      Make {{ steps.reproduce.data.test }} pass, by fixing this bug.

      {{ inputs.issue | fenced }}

      Expected: {{ steps.reproduce.data.expected }}
      Actual: {{ steps.reproduce.data.actual }}
    approve: false

  green:
    <<: *tests
    needs: [fix]
    check: true
    rework: { step: fix, if: failed, max: 3 }

  review:
    role: reviewer
    needs: [reproduce, red, fix, green]
    task: |
      Review the test and the fix for this bug.

      {{ inputs.issue | fenced }}
    output:
      type: object
      required: [verdict]
      properties:
        verdict: { enum: [PASS, BLOCK] }
    rework: { step: fix, if: data.verdict == "BLOCK", max: 3 }
    # A blocking verdict goes directly to the fixer, so the user sees only a patch that passed review.
    approve: data.verdict == "PASS"
    on_reject: fix

outputs:
  test: "{{ steps.reproduce.data.test }}"
  test_patch: "{{ steps.reproduce.patch }}"
  fix_patch: "{{ steps.fix.patch }}"
