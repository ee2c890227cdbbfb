"""Say why: explanations of single answers, and checks of the rules themselves."""
