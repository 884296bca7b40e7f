"""What every fit keeps, and what follows from that alone: diagnostics, ArviZ data and leave-one-out."""
