"""The learner behind `KernelPG`: its loop is in `learner`, and its numbers in `settings`."""
