"""Programs, such as agent CLIs, that are installed once into the cache and then mounted into sandboxes."""
