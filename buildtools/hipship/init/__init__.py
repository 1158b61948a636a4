"""What `hipship init` reads in a project, and what it writes."""
