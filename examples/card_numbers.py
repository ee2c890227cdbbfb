"""Read handwritten card numbers. The check digit mends most single misreadings, and says which numbers to doubt."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import jointwise as jw

images, digits = load_digits(return_X_y=True)
reader = LogisticRegression(max_iter=1000).fit(images[:1200] / 16, digits[:1200])

# Write 500 valid numbers with digits that the reader has not seen.
rng = np.random.default_rng(0)
numbers = rng.integers(0, 10, (500, 16))
numbers[:, 0] = rng.choice([4, 5], 500)
doubled = 2 * numbers[:, ::2]
numbers[:, -1] = -(numbers[:, 1:-1:2].sum(axis=1) + (doubled // 10 + doubled % 10).sum(axis=1)) % 10
written = [rng.choice(images[1200:][digits[1200:] == digit]) for digit in numbers.flat]
scores = reader.predict_proba(np.array(written) / 16).reshape(500, 16, 10)

schema = jw.Schema(
    decisions={"digit": jw.Decision(labels=range(10), over=["place"])},
    rules=["luhn(digit)", r"matches(digit, '[45]\d{15}')"],
)
result = jw.Decoder(schema).decode({"digit": scores}, probability=True)

right, sure = (result.codes["digit"] == numbers).all(axis=1), result.probability > 0.7
print(f"whole numbers right, by the reader alone: {(scores.argmax(axis=2) == numbers).all(axis=1).mean():.0%}")
print(f"with the rules: {right.mean():.0%}; and {right[sure].mean():.0%} of the {sure.mean():.0%} that are sure")

# Output:
# whole numbers right, by the reader alone: 29%
# with the rules: 54%; and 97% of the 23% that are sure
