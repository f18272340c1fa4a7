"""What every page stands on: the Lab, links, markup, drafts, and the server's guard."""
