# yaml-language-server: $schema=../schemas/workflow.schema.json
name: interview
description: An agent interviews you about an idea, and your answers become a specification.

inputs:
  idea:
    type: string
    description: What you want, however vague
  path:
    type: string
    description: Where to save the approved specification
    default: SPEC.md

roles:
  interviewer:
    prompt: |
      You interview people to find out what they need. Read the project first, and never ask what the code can tell
      you. Start with who has the problem and what they did the last time it came up. Then go on to scope, failures,
      and how they will know that it works. Ask about one thing at a time, and do not lead. Ask only where the answer
      would change what is built, and offer choices where there are few. Follow up on vague words such as "fast".
  author:
    prompt: |
      You write specifications that a stranger could build and test from. Give the problem, the users, numbered
      requirements, non-goals and assumptions. Each requirement is one observable behaviour, with an acceptance
      example, and rests on something that the person said. Say what, never how. Keep assumptions apart from decisions.

steps:
  # A report with blocking questions is revised after they are answered, so one step covers all rounds.
  interview:
    role: interviewer
    task: |
      Interview the person about this idea:

      {{ inputs.idea }}

      Ask up to three blocking questions in each report, and let the answers shape the next three. Stop after four
      rounds, or sooner if no answer would change the work. Then report what was decided and what you have assumed.
    output:
      type: object
      required: [decisions, assumptions]
      properties:
        decisions:
          type: array
          minItems: 1
          items: { type: string, description: A decision in the person's own words }
        assumptions: { type: array, items: { type: string } }
    approve: false

  spec:
    role: author
    needs: [interview]
    task: |
      Write the specification for this idea, as the body of your report:

      {{ inputs.idea }}

      {% for decision in steps.interview.data.decisions %}
      - Decided: {{ decision }}
      {% endfor %}
      {% for assumption in steps.interview.data.assumptions %}
      - Assumed: {{ assumption }}
      {% endfor %}

  # A command writes the file, so no agent needs write access and the file has exactly the approved text.
  save:
    needs: [spec]
    run: cat > "$FILE"
    env: { FILE: "{{ inputs.path }}" }
    stdin: "{{ steps.spec.body }}"
    access: write

outputs:
  specification: "{{ inputs.path }}"
