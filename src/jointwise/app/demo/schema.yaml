version: 1

# Two models, one a level. An item must lie under its department.
hierarchy:
  levels: [department, item]
  tree:
    tops: [t-shirt, pullover, coat, shirt]
    dresses: [dress]
    bottoms: [trousers]
    shoes: [sandal, sneaker, ankle boot]
    bags: [bag]

# A third model, with labels that cut across the tree.
decisions:
  weather:
    labels: [warm, cold, any]

rules:
  - name: light things suit warm weather
    if: item in ("t-shirt", "dress", "sandal")
    then: weather == "warm"
  - name: thick things suit cold weather
    if: item in ("pullover", "coat", "ankle boot")
    then: weather == "cold"
  - name: the rest suit any weather
    if: item in ("shirt", "trousers", "sneaker", "bag")
    then: weather == "any"
