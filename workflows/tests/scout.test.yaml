# yaml-language-server: $schema=../../schemas/test.schema.json
workflow: ../scout.yaml
script: replies.yaml

tests:
  breadth first is one scout:
    inputs: { focus: secrets }
    expect: { outcome: done, path: [map], briefings: { map: [secrets, You are scout-map] } }

  depth first sends a scout to each area:
    inputs: { strategy: depth-first }
    expect:
      outcome: done
      path: [map, "areas[auth].dig", "areas[db].dig"]
      briefings: { "areas[db].dig": [explore src/db, Other scouts have src/auth, SCOUT_MAP_v1.md] }

  a patrol with no map makes one:
    inputs: { strategy: patrol }
    expect: { outcome: done, path: [map] }

  a later round reads that map:
    after: a patrol with no map makes one
    inputs: { strategy: patrol }
    expect: { outcome: done, path: [patrol], briefings: { patrol: [SCOUT_MAP_v1.md] } }
