"""What the stages of every family share: how one is declared, run and fingerprinted."""
