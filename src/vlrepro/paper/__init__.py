"""What a paper needs of any family's project: sweeps, reports, and a check that it reproduces."""
