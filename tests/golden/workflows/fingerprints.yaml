# Sets every field that enters a fingerprint or an output digest. The digests depend on this file: do not edit it.
inputs:
  topic: { type: string, default: 设计 }
  items: { type: array, default: [{ id: a, size: 1 }, { id: "b [x]/y", size: 2.5 }, { id: A, size: 3 }] }
env: { SHARED: "{{ inputs.topic }}" }
constraints: [Keep it short.]
skills:
  style: { description: Style rules., body: Be brief., resources: { references/words.md: Use plain words. } }
  audit: { description: Audit rules., body: Check every claim. }
  extra: { description: Extra rules., body: Add an example. }
roles:
  analyst: { prompt: You analyze. }
  builder: { prompt: You build., access: write, tools: { shell: true } }
  auditor: { skill: audit, prompt: Also count., scout: true }
  expert:
    title: The Expert
    prompt: You advise.
    tools: { web: true, shell: [git log], mcp: [tracker?] }
    skills: [style, { name: audit, preload: true }]
    briefing: "Task: {{ task }}"
steps:
  spec:
    role: analyst
    task: "Specify {{ inputs.topic }}.\n"
    output: { type: object }
  advise:
    role: expert
    needs: spec
    task: Advise with $extra.
    artifact: ADVICE
    constraints: ["Follow {{ steps.spec.label }}."]
    approve: false
  audit: { role: auditor, after: advise, reads: [SPEC], task: Audit. }
  build: { role: builder, needs: [advise, audit], task: Build., approve: false }
  check:
    needs: build
    run: grep -q second built.txt
    check: true
    rework: { step: build, if: failed }
    approve: true
  command:
    needs: check
    run: cat
    shell: sh -c
    env: { SHARED: replaced, OWN: "{{ steps.build.files }}" }
    stdin: "{{ steps.spec.data | tojson }}"
    cwd: src
    output: { type: object }
  negative: { needs: command, run: ["false", "{{ steps.command.data.size }}"], must_fail: true, sandbox: true }
  computed: { needs: negative, run: { script: steps.spec.data.script }, access: write, once: true }
  tolerated: { needs: computed, run: exit 3, continue_on_error: true }
  skipped: { needs: tolerated, run: "true", if: false }
  size: { needs: skipped, ask: Which size?, choices: [small, large] }
  count: { needs: size, ask: "How many {{ steps.size.answer }}?", type: integer }
  confirm: { needs: count, ask: Continue? }
  keyed:
    needs: confirm
    for_each: inputs.items
    key: item.id
    reuse: true
    steps:
      write: { role: analyst, task: "Write {{ item }} after {{ previous }}.", approve: false }
      echo: { needs: write, run: [printf, "{{ steps.write.label }}"] }
  indexed:
    needs: keyed
    for_each: [x, y]
    uses: fingerprints_inner.yaml
    with: { word: "{{ item }}" }
  choose:
    needs: indexed
    route:
      - { name: never, if: false, run: "false" }
      - name: group
        steps:
          inner: { run: "true" }
  values:
    needs: choose
    run: "true"
    env:
      REPORT: "{{ steps.spec.status }} {{ steps.spec.summary }} {{ steps.spec.key_outputs }} {{ steps.spec.questions }}"
      TEXT: "{{ steps.spec.body | fenced }} {{ steps.spec.note }} {{ steps.spec.next }} {{ steps.spec.locks }}"
      YAML: "{{ steps.spec.data | toyaml }}"
      DIFF: "{{ steps.build.diff }}"
      WHOLE: "{{ steps.size }} {{ steps.skipped }} {{ steps.indexed }} {{ steps.choose }}"
      COMMAND: "{{ steps.tolerated.failed }} {{ steps.tolerated.exit_code }} {{ steps.command.output }}"
      CONTEXT: "{{ roles }} {{ project }} {{ run.trigger }} {{ run.changed }} {{ run.yes }}"
      ARTIFACT: "{{ artifacts.SPEC.label }} {{ artifacts.SPEC.changed_since }} {{ artifacts.MISSING }}"
  final: { needs: values, role: analyst, task: Conclude. }
finally:
  cleanup: { run: [printf, "{{ run.outcome }}"] }
