"""How definitions become revisions: drafts, fingerprints, the catalog, events and pickling."""
