"""A labelled dependency tree with one root, in which a head has at most one subject."""

import numpy as np

import jointwise as jw

ROLES = ["none", "root", "subject", "object"]
schema = jw.Schema(
    decisions={"arc": jw.Decision(labels=ROLES, over=["word", "word"], input="scores")},  # [head, dependent]
    rules=[
        jw.Rule(then='dependency_tree(arc[h, d] != "none" for h in word for d in word)'),
        jw.Rule(for_="h in word, d in word", then='arc[h, d] == "none" or (arc[h, d] == "root") == (h == d)'),
        jw.Rule(for_="h in word", then='sum(arc[h, d] == "subject" for d in word) <= 1'),
    ],
)

words = ["dogs", "chase", "cats"]
scores = np.full((1, 3, 3, 4), -1.0)
scores[..., 0] = 0
# Taken alone, the best arcs make a cycle and give "chase" two subjects. An arc from a word to itself marks the root.
scores[0, 1, 0, 2:] = 4, 1
scores[0, 1, 2, 2:] = 3, 2
scores[0, 0, 1, 3] = 2.5
scores[0, 1, 1, 1] = 2

arcs = jw.Decoder(schema).decode({"arc": scores}).labels["arc"][0]
for dependent, head in np.argwhere(arcs.T != "none"):
    print(f"{words[dependent]}: {arcs[head, dependent]}", *(["of", words[head]] if head != dependent else []))

# Output:
# dogs: subject of chase
# chase: root
# cats: object of chase
