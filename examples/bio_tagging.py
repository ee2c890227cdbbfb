"""BIO tags for a padded batch of two sentences."""

import numpy as np

import jointwise as jw

TAGS = ["O", "B-place", "I-place", "B-date", "I-date"]
schema = jw.Schema(decisions={"tag": jw.Decision(labels=TAGS, over=["token"])}, rules=["bio(tag)"])

sentences = [["to", "New", "York"], ["next", "May"]]
probabilities = np.array(
    [
        [[0.9, 0.1, 0.0, 0.0, 0.0], [0.5, 0.4, 0.1, 0.0, 0.0], [0.1, 0.2, 0.7, 0.0, 0.0]],
        [[0.2, 0.0, 0.0, 0.7, 0.1], [0.1, 0.0, 0.5, 0.1, 0.3], [0.0, 0.0, 0.0, 0.0, 0.0]],  # the last row is padding
    ]
)

result = jw.Decoder(schema).decode({"tag": probabilities}, lengths={"token": [3, 2]})
for words, own, tags in zip(sentences, probabilities.argmax(axis=2), result.labels["tag"], strict=True):
    print(" ".join(words), "|", *(TAGS[code] for code in own[: len(words)]), "->", *tags[: len(words)])

# Output:
# to New York | O O I-place -> O B-place I-place
# next May | B-date I-place -> B-date I-date
