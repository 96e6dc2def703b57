"""The judge: a model that reads trials and tasks. Its claims are kept only if the text that they quote is there."""
