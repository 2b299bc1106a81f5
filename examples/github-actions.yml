# Copy this to .github/workflows/flow.yml. Each job runs until a gate, and then uploads the project as an artifact.
# To submit a decision, start the workflow again with the id of the run that stopped. See docs/install.md for the setup.
name: flow

on:
  workflow_dispatch:
    inputs:
      action:
        type: choice
        options: [start, approve, reject, answer, resume]
      text:
        description: The idea to start from, your feedback, or your answer
      earlier:
        description: The id of the run that stopped. Not for start
      label:
        description: The version that you read, such as REX_REPORT_v1, or else the step

permissions:
  contents: read
  actions: read

jobs:
  flow:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        if: inputs.action == 'start'
        with:
          persist-credentials: false

      - name: Install flow
        env:
          FLOW_GIT: ${{ vars.FLOW_GIT }}
        run: cargo install --locked --git "$FLOW_GIT"

      - uses: actions/download-artifact@v4
        if: inputs.action != 'start'
        with:
          name: flow
          path: ${{ runner.temp }}
          run-id: ${{ inputs.earlier }}
          github-token: ${{ github.token }}

      - name: Unpack
        if: inputs.action != 'start'
        run: |
          tar -xf "$RUNNER_TEMP/project.tar"
          mkdir -p ~/.local/state/flow
          tar -xf "$RUNNER_TEMP/state.tar" -C ~/.local/state/flow

      # User input is passed through environment variables, to prevent command injection.
      - name: Work
        id: work
        env:
          ACTION: ${{ inputs.action }}
          TEXT: ${{ inputs.text }}
          LABEL: ${{ inputs.label }}
          USER: ${{ github.triggering_actor }}
          AGENT: ${{ vars.FLOW_AGENT }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: |
          printf %s "$TEXT" > "$RUNNER_TEMP/text"
          code=0
          case $ACTION in
            start) flow run new-project --agent "$AGENT" -i "idea=@$RUNNER_TEMP/text" ;;
            approve) flow approve -- "${LABEL:?name the version that you read}" ;;
            reject) flow reject --message="$TEXT" -- "${LABEL:?name the version that you read}" ;;
            answer) flow answer -- "${LABEL:?name the step that asks}" "$TEXT" ;;
            resume) flow resume ;;
          esac || code=$?
          { echo "To go on, give $GITHUB_RUN_ID as the earlier run."; echo; flow status | sed 's/^/    /'; } >> "$GITHUB_STEP_SUMMARY"
          # Exit code 3 means that the run waits for a decision.
          [ "$code" = 3 ] || exit "$code"

      # Archive the files, because an artifact upload drops hidden files and file modes.
      - name: Pack
        if: always() && steps.work.outcome != 'skipped'
        run: |
          tar -cf "$RUNNER_TEMP/project.tar" .
          mkdir -p ~/.local/state/flow
          tar -cf "$RUNNER_TEMP/state.tar" -C ~/.local/state/flow .

      - uses: actions/upload-artifact@v4
        if: always() && steps.work.outcome != 'skipped'
        with:
          name: flow
          path: ${{ runner.temp }}/*.tar
