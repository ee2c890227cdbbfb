"""From a language model's reply to a Pydantic object.

`form` and `rules` translate the Pydantic model and its rules to a schema, once. For each reply, `responses` and
`documents` find the JSON; `spelling`, `source` and `candidates` list what each field may be; `drafts` lays those lists
out as a record; `weighing` asks a decoder about it; and `choosing` makes the object.
"""
