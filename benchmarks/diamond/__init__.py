"""Times an orchestrator's diamond of four 1 s sub-tasks, whose longest path takes 3 s."""
