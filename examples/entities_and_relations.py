"""One model types the mentions of a sentence, another relates them, and a table says which types a relation takes."""

import jointwise as jw

schema = jw.Schema(
    decisions={
        "entity": jw.Decision(labels=["person", "company", "place"], over=["mention"]),
        "relation": jw.Decision(labels=["works_for", "based_in", "None"], over=["mention", "mention"]),
    },
    tables={
        "takes": {"name": ["works_for", "based_in"], "first": ["person", "company"], "second": ["company", "place"]}
    },
    rules=[
        jw.Rule(
            for_="r in takes, i in mention, j in mention",
            if_="relation[i, j] == r.name",
            then="entity[i] == r.first and entity[j] == r.second",
        )
    ],
)

# "The engineer joined Orchard." The entity model takes Orchard for a place; the relation model is sure of the job.
record = {
    "scores": {
        "entity": [{"person": 0.9, "company": 0.05, "place": 0.05}, {"person": 0.05, "company": 0.4, "place": 0.55}],
        "relation": [[None, [0.85, 0.05, 0.1]], [[0.05, 0.05, 0.9], None]],  # no mention is related to itself
    }
}

result = jw.Decoder(schema).decode([record])
print(result.labels["entity"][0])
print(result.labels["relation"][0])

# Output:
# ['person', 'company']
# [[None, 'works_for'], ['None', None]]
