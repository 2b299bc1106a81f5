# yaml-language-server: $schema=../schemas/workflow.schema.json
name: scout
description: Send scouts through the project. They change nothing, and leave what they find in memory.

inputs:
  strategy:
    description: breadth-first maps the whole, depth-first then sends a scout to each flagged area, and patrol looks again after each change
    choices: [breadth-first, depth-first, patrol]
    default: breadth-first
  focus:
    type: string
    description: What to look for, in your own words
    default: ""
  every:
    type: string
    description: For a patrol, the longest time between two rounds, such as 1h. Left empty, only a change starts one
    default: ""

triggers:
  if: inputs.strategy == "patrol"
  change: "*"
  every: "{{ inputs.every }}"

roles:
  scout: roles/scout.md

steps:
  map:
    role: scout
    if: inputs.strategy != "patrol" or not artifacts.SCOUT_MAP.exists
    artifact: SCOUT_MAP
    approve: false # A scout decides nothing, so there is nothing to approve.
    task: |
      Breadth first: map the whole project, and flag the areas that deserve a deeper look.
      Store the map as `swarm/shared/codebase-map`, and what you can tell of its dependencies as `swarm/shared/dependency-analysis`.
      {% if inputs.focus %}

      The person asked: {{ inputs.focus }}
      {% endif %}

  areas:
    if: inputs.strategy == "depth-first"
    after: [map]
    for_each: "{{ steps.map.data.areas }}"
    key: "{{ item.name }}"
    parallel: 8
    steps:
      dig:
        role: scout
        artifact: SCOUT_AREA_{{ item.name }}
        reads: [SCOUT_MAP]
        approve: false
        task: |
          Depth first: explore {{ item.path }}, and nothing else. It was flagged because: {{ item.why }}
          Other scouts have {{ steps.map.data.areas | rejectattr("name", "eq", item.name) | map(attribute="path") | join(", ") or "no area" }}.
          {% if inputs.focus %}

          The person asked: {{ inputs.focus }}
          {% endif %}

  patrol:
    role: scout
    if: inputs.strategy == "patrol" and artifacts.SCOUT_MAP.exists and steps.map.skipped
    after: [map]
    artifact: SCOUT_PATROL
    reads: [SCOUT_MAP, "SCOUT_PATROL?"]
    approve: false
    task: |
      Patrol: report only what is new since the last round, and the trends in the history of the shared keys.
      {% if run.changed %}
      These files have changed: {{ run.changed[:50] | join(", ") }}{{ " and more" if run.changed | length > 50 }}.
      {% else %}
      Look again at the flagged areas and the known threats.
      {% endif %}
      If the map is out of date, store `swarm/shared/codebase-map` again.
      {% if inputs.focus %}

      The person asked: {{ inputs.focus }}
      {% endif %}

outputs:
  findings: flow memory findings
  opportunities: flow memory findings --by impact
