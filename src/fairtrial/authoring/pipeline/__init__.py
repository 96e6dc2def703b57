"""The three stages that a task clears in order: correct and gradable, hard, and hard for the right reason."""
