"""The learner behind `GPFittedQ`: its loop is in `learner`, and its numbers in `settings`."""
