"""Revisions and their life: drafts, fingerprints, commits and pickles."""
