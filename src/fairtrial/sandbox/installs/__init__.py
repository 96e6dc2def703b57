"""Programs that are installed once into the cache, to be mounted into sandboxes."""
