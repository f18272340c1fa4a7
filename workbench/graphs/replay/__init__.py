"""The call path: keys, guards, and the program that launches the graphs."""
