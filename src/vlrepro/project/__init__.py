"""Makes a project, and keeps its params, pipeline and source up to date."""
