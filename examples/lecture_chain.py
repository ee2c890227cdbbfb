"""A chain of A and B with emission and transition scores, and at most one B."""

import numpy as np

import jointwise as jw

chain = {
    "decisions": {"y": jw.Decision(labels=["A", "B"], over=["position"], input="scores")},
    "factors": {"transition": jw.Factor(for_="t in position", between="y[t], y[t + 1]")},
}
scores = {
    "y": np.array([[[0.0, 1.0], [0.0, 0.5], [0.0, 2.0]]]),  # [batch, position, label]
    "transition": np.array([[0.5, 0.0], [0.0, 1.0]]),  # [from, to], the same at every position
}

for name, rules in {"no rule": [], "at most one B": ['sum(y[t] == "B" for t in position) <= 1']}.items():
    result = jw.Decoder(jw.Schema(**chain, rules=rules)).decode(scores)
    print(f"{name}: {' '.join(result.labels['y'][0])}, score {result.objective[0]}")

# Output:
# no rule: B B B, score 5.5
# at most one B: A A B, score 2.5
