"""A soft rule: every car has a wheel, unless the detector is sure enough that none can be seen."""

import jointwise as jw

schema = jw.Schema(
    decisions={"object": jw.Decision(labels=["car", "wheel", "other"], over=["box"])},
    rules=[
        jw.Rule(
            name="every car has a wheel",
            for_="i in box",
            if_='object[i] == "car"',
            then='any(object[j] == "wheel" for j in box if given.inside[j] == i)',
            penalty=1.5,
        )
    ],
)

inside = [None, 0]  # the second box lies inside the first
pictures = [
    {"scores": {"object": [[0.95, 0.0, 0.05], [0.0, 0.4, 0.6]]}, "given": {"inside": inside}},
    {"scores": {"object": [[0.95, 0.0, 0.05], [0.0, 0.02, 0.98]]}, "given": {"inside": inside}},
]

result = jw.Decoder(schema).decode(pictures)
for labels, broken in zip(result.labels["object"], result.broken, strict=True):
    print(labels, broken)

# Output:
# ['car', 'wheel'] []
# ['car', 'other'] [BrokenRule(rule='every car has a wheel', at={'i': 0}, cost=1.5)]
