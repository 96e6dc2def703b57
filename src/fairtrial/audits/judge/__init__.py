"""The judge: a model that reads trials and tasks. A claim of its is kept only if the quotes for it are real."""
