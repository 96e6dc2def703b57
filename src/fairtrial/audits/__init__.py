"""Which passes were earned and which failures were fair, as far as can be told with no model."""
