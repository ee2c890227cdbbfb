"""ProPara: one T5 model says what happens to an entity at each step of a process, and where the entity is."""
