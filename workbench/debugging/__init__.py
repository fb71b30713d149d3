"""Looking inside one call. `views.debugger` draws what this finds."""
