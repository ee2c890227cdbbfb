"""Read a filled sudoku grid from a digit classifier that is often wrong."""

import numpy as np

import jointwise as jw

schema = jw.Schema(
    decisions={"digit": jw.Decision(labels=range(1, 10), over=["row", "column"], input="logits")},
    axes={"row": 9, "column": 9},
    rules=[
        jw.Rule(for_="r in row", then="all_different(digit[r, c] for c in column)"),
        jw.Rule(for_="c in column", then="all_different(digit[r, c] for r in row)"),
        jw.Rule(
            for_="top in (0, 3, 6), left in (0, 3, 6)",
            then="all_different(digit[top + r, left + c] for r in range(3) for c in range(3))",
        ),
    ],
)

rows, columns = np.indices((9, 9))
grid = (3 * rows + rows // 3 + columns) % 9
logits = np.random.RandomState(0).normal(size=(1, 9, 9, 9)) + 2.2 * np.eye(9)[grid]

result = jw.Decoder(schema).decode({"digit": logits})
print("cells right alone:", (logits[0].argmax(axis=2) == grid).sum())
print("cells right together:", (result.codes["digit"][0] == grid).sum())

# Output:
# cells right alone: 59
# cells right together: 81
