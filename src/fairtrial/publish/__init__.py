"""Publishing results: statistics, the site, and deliveries."""
