"""Reading tasks: Harbor's format and the plain layout."""
