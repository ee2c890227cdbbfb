"""The engine for one long sequence under automata, which it follows a step at a time with no plan."""
