"""Readers that turn `data.source` into rows. `recognise.open_source` picks one."""
