"""Show an evaluation: as tables of text, and as one self-contained HTML page."""
