"""Rank wines by strength from a model's pairwise judgements, which run in circles until the rule straightens them."""

import numpy as np
from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier

import jointwise as jw

wines = np.random.default_rng(0).permutation(load_wine().data)
alcohol, chemistry = wines[:, 0], wines[:, 1:]


def pairs(rows):
    return np.array([[*chemistry[i], *chemistry[j]] for i in rows for j in rows])


seen, new = np.arange(40), np.arange(40, 70)
judge = RandomForestClassifier(20, random_state=0).fit(pairs(seen), (alcohol[seen, None] > alcohol[seen]).ravel())
scores = judge.predict_proba(pairs(new)).reshape(1, 30, 30, 2)

schema = jw.Schema(
    decisions={"stronger": jw.Decision(labels=["no", "yes"], over=["wine", "wine"])},
    rules=['total_order(stronger[i, j] == "yes" for i in wine for j in wine)'],
)
result = jw.Decoder(schema).decode({"stronger": scores})

for name, stronger in (("the judge alone", scores[0].argmax(axis=2)), ("with the rule", result.codes["stronger"][0])):
    print(f"{name}: {np.trace(stronger @ stronger @ stronger) // 3} circles of three")
print("the strongest five:", *new[np.argsort(-result.codes["stronger"][0].sum(axis=1))[:5]])

# Output:
# the judge alone: 21 circles of three
# with the rule: 0 circles of three
# the strongest five: 55 56 68 65 48
