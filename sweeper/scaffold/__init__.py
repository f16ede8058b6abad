"""`sweeper init`: a first config, made of the jobs that the kinds suggest for a database."""
