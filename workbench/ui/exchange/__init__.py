"""Files in, and files and links out."""
