# What ProPara's actions and locations mean for each other.
version: 1
axes:
  state: step + 1
decisions:
  action:  # action[t] leads from location[t] to location[t + 1]
    labels: [create, exist, move, destroy, prior, post]
    over: [step]
  location:  # "-" where the entity does not exist
    labels: per-example
    over: [state]
rules:
  - name: post cannot come first
    then: action[0] != "post"
  - name: prior follows prior
    for: t in step
    if: action[t] == "prior"
    then: action[t - 1] == "prior"
  - name: post follows destroy or post
    for: t in step
    if: action[t] == "post"
    then: action[t - 1] in ("destroy", "post")
  - name: create follows absence
    for: t in step
    if: action[t] == "create"
    then: action[t - 1] in ("prior", "post", "destroy")
  - name: exist, move and destroy follow presence
    for: t in step
    if: action[t] in ("exist", "move", "destroy")
    then: action[t - 1] in ("create", "exist", "move")
  - name: at most two creations
    then: sum(action[t] == "create" for t in step) <= 2
  - name: at most one destruction
    then: sum(action[t] == "destroy" for t in step) <= 1
  - name: create leads from nowhere to a place
    for: t in step
    if: action[t] == "create"
    then: location[t] == "-" and location[t + 1] != "-"
  - name: destroy leads from a place to nowhere
    for: t in step
    if: action[t] == "destroy"
    then: location[t] != "-" and location[t + 1] == "-"
  - name: exist stays in one place
    for: t in step
    if: action[t] == "exist"
    then: location[t] == location[t + 1] != "-"
  - name: move leads from one place to another
    for: t in step
    if: action[t] == "move"
    then: location[t] != location[t + 1] and location[t] != "-" and location[t + 1] != "-"
  - name: prior and post stay nowhere
    for: t in step
    if: action[t] in ("prior", "post")
    then: location[t] == location[t + 1] == "-"
