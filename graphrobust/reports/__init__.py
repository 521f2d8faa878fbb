"""Tables and charts of stored results, as a page, Markdown, LaTeX, CSV or figure files."""
