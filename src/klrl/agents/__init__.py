"""Single-task learners."""
