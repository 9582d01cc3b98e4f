"""The library of models, whose tasks are trained by GPDyna."""
