"""How to carry on after a loss: `make.make_plan`, a pure function of the cells as they ran."""
