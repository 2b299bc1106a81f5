inputs:
  word: { type: string }
env: { INNER: "{{ inputs.word }}" }
steps:
  say: { run: echo "$INNER $SHARED" }
outputs:
  said: "{{ steps.say.output }}"
