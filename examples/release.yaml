# yaml-language-server: $schema=../schemas/workflow.schema.json
name: release
description: Check a release, wait for approval, and publish it once. It uses no agent.

inputs:
  version:
    type: string
    description: The version to release. The commands get it as $VERSION
  test_command:
    type: string
    description: The command that runs the tests
  publish_command:
    type: string
    description: The command that publishes

env:
  VERSION: "{{ inputs.version }}"

steps:
  # `once` applies only within one run. The git tag prevents a second run from publishing again.
  unreleased:
    run: |
      if [ -n "$(git tag --list "v$VERSION")" ]; then echo "v$VERSION is already tagged" >&2; exit 1; fi

  commit:
    run: git rev-parse HEAD

  # The next three steps are checks, so they run again if the files change while the release waits.
  unmoved:
    needs: [commit]
    run: |
      if [ "$(git rev-parse HEAD)" != "$COMMIT" ]; then echo "HEAD has moved from $COMMIT" >&2; exit 1; fi
    env: { COMMIT: "{{ steps.commit.output }}" }
    check: true

  clean:
    run: |
      changes=$(git status --porcelain)
      if [ -n "$changes" ]; then printf 'Commit or remove these first:\n%s\n' "$changes" >&2; exit 1; fi
    check: true

  changelog:
    run: |
      if ! grep '^#' CHANGELOG.md | tr -s '[] ' '\n' | grep -xF -e "$VERSION" -e "v$VERSION"; then
        echo "CHANGELOG.md has no heading for $VERSION" >&2; exit 1
      fi
    check: true

  # Without a terminal, as in CI, flow exits with code 3 at this gate. `flow approve` resumes the run.
  test:
    needs: [unreleased, unmoved, clean, changelog]
    run: { script: inputs.test_command }
    check: true
    timeout: 30m
    approve: true

  # No `retry`: a failed publish may still have reached the registry, so the user should check that first.
  publish:
    needs: [test]
    run: { script: inputs.publish_command }
    once: true

  tag:
    needs: [publish]
    run: [git, tag, "v{{ inputs.version }}", "{{ steps.commit.output }}"]
    once: true

outputs:
  tag: "v{{ inputs.version }}"
