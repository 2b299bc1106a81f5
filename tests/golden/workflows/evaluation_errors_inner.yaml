inputs:
  text: { type: string }
  number: { type: number }
  integer: { type: integer }
  boolean: { type: boolean }
  array: { type: array }
  object: { type: object }
  size: { type: string, choices: [small, large] }
steps:
  nothing: { run: "true" }
