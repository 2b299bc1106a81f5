# yaml-language-server: $schema=../schemas/workflow.schema.json
name: research
description: Split a hard question about this codebase into parts, study them in parallel, and give one answer.

inputs:
  question:
    type: string
    description: What you want to know, such as "What would it take to move to Postgres?"

roles:
  planner:
    prompt: |
      You plan technical investigations. Skim the project, then split the question into as few parts as cover it. Each
      must be answerable from the files alone, without the answer to any other. Include one that looks for evidence
      against the obvious answer. Do not answer them yourself.
  researcher:
    prompt: |
      You answer one question about a codebase, from evidence. Trust code and tests over comments and docs, and follow
      calls to their end. Cite a file and a line for every claim, and keep what you read apart from what you infer.
      If you find nothing, say so, and say where you looked.
  editor:
    prompt: |
      You turn research into a memo for someone who must decide. Lead with the answer, then the evidence, then what is
      still unknown. Where findings conflict, open their sources and settle it, or say that you could not. Keep the
      citations, and claim no more than the weakest finding that you rest on.

steps:
  # At this step's gate, you can remove questions before an agent runs for each one.
  plan:
    role: planner
    task: |
      Plan the research for this question. When you revise the plan, keep the id and the words of each part that stands.

      {{ inputs.question }}
    output:
      type: object
      required: [parts]
      properties:
        parts:
          type: array
          minItems: 1
          maxItems: 8
          items:
            type: object
            required: [id, question]
            properties:
              id: { type: string, pattern: "^[a-z][a-z0-9_]*$" }
              question: { type: string }

  parts:
    # `after`, not `needs`: after the plan is revised, only its new or changed parts run again.
    after: [plan]
    for_each: steps.plan.data.parts
    key: item.id
    parallel: 4
    steps:
      study:
        role: researcher
        task: |
          Answer this: {{ item.question }}

          Others cover the rest of the wider question, which is: {{ inputs.question }}
        output:
          type: object
          required: [answer, confidence, sources]
          properties:
            answer: { type: string }
            confidence: { enum: [high, medium, low] }
            sources: { type: array, items: { type: string, description: A file and a line } }
        approve: false

  synthesis:
    role: editor
    needs: [parts]
    # The findings go into the task, which is never truncated to the briefing's size limit.
    task: |
      Answer this from the findings below: {{ inputs.question }}
      {% for part in steps.parts.items %}

      ### {{ steps.plan.data.parts[loop.index0].question }}

      {{ part.study.data | toyaml }}
      {% endfor %}

outputs:
  answer: "{{ steps.synthesis.summary }}"
  memo: "{{ steps.synthesis.file }}"
