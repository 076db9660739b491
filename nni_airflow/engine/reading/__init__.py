"""A run's results as others need them: scored, ranked, described and put into words."""
