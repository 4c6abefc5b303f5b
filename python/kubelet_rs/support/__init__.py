"""Small tools with no knowledge of pods: tasks, back-off, logging, metrics, files, time."""
