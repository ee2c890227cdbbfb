"""Write the first release's checked schema back as the keys of the file format."""

from typing import Any

from .rules import Writer


def keys_of(checked: object) -> dict[str, Any]:
    model = vars(checked)
    keys: dict[str, Any] = {}
    for name, spec in model["decisions"].items():  # their order is that of the two keys
        if spec.none is None:
            keys.setdefault("decisions", {})[name] = decision_keys(spec)
        elif "hierarchy" not in keys:
            keys["hierarchy"] = _hierarchy(model)
    axes = vars(model["axes"])
    return keys | {
        "axes": {name: _size(*size[:2]) for name, size in axes["_sizes"].items() if name not in axes["free"]},
        "tables": {
            name: {column: [row[column] for row in rows] for column in columns}
            for name, (columns, rows) in model["tables"].items()
        },
        "rules": [Writer(model, vars(rule)).rule() for rule in model["rules"]],
        "factors": {name: Writer(model, vars(factor)).factor() for name, factor in model["factors"].items()},
    }


def decision_keys(spec: Any) -> dict[str, Any]:
    return {
        "labels": list(spec.labels) if spec.labels else "per-example",
        "over": list(spec.axes),
        "kind": "multi-label" if spec.multi_label else "one-of",
        "input": spec.input,
    }


def _size(base: str | None, offset: int) -> str:
    if base is None:
        return str(max(offset, 0))
    return f"{base} {'-' if offset < 0 else '+'} {abs(offset)}"


def _hierarchy(model: dict[str, Any]) -> dict[str, Any]:
    levels = {name: spec for name, spec in model["decisions"].items() if spec.none is not None}
    top = next(iter(levels.values()))
    edges = [{"parent": "", "child": label, "level": "1"} for label in top.labels]
    anywhere = False
    for level, (upper, lower, pairs, *_) in enumerate(model["links"], 2):
        named = [(levels[upper].labels[parent], levels[lower].labels[child]) for parent, child in pairs.tolist()]
        edges += [{"parent": up, "child": down, "level": str(level)} for up, down in named if down != top.none]
        parents = {parent for parent, child in named if child != top.none}
        anywhere |= any(parent in parents for parent, child in named if child == top.none)
    stop = "anywhere" if anywhere else "leaf"
    return {"edges": edges, "levels": list(levels), "stop": stop, "none": top.none, "input": top.input}
