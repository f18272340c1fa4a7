"""Views as text for a terminal, and as HTML for a page, a notebook or a report."""
