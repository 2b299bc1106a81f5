# A real model produces a typed report, and a later command reads its data.
budget: { tokens: 20k, time: 10m }
roles:
  triager: { prompt: You sort messages from customers. You are brief. }
steps:
  triage:
    role: triager
    task: "Say what kind of message this is: The app crashes each time that I press Save."
    output:
      type: object
      required: [kind, urgent]
      properties:
        kind: { enum: [bug, praise, question] }
        urgent: { type: boolean }
  file:
    needs: [triage]
    run: [printf, "%s", "{{ steps.triage.data.kind }}"]
outputs:
  kind: "{{ steps.file.output }}"
  urgent: "{{ steps.triage.data.urgent }}"
