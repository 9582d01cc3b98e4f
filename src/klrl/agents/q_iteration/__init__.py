"""The learner behind `GPFittedQ`: its loop is in `learner`, its hyperparameters in `settings`."""
