"""The learner behind `KernelPG`: its loop is in `learner`, its hyperparameters in `settings`."""
