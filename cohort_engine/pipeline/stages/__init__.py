"""One file a stage. Each imports its science when it computes, so that planning and queries start quickly."""
