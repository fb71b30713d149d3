"""What users hold: workbenches, ops, revisions, holders, sources, the registry and the bridge."""
