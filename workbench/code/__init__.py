"""Reading users' code: what it reaches, its digest, its text, and copies with old bindings."""
